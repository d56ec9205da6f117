from types import SimpleNamespace

import pytest

from finn_steps import cli
from tests.models import Spec, export


@pytest.fixture
def files(tmp_path):
    """A small transformer as a user would bring it, in a folder whose name needs quoting."""

    def write(**options):
        folder = tmp_path / "my modèle (v2)"
        model, samples, expected = export(Spec(**options), samples=8).write(folder)
        return SimpleNamespace(model=model, input=samples, expected=expected, out=folder / "out put")

    return write


@pytest.fixture
def build(capsys):
    def run(case, *options):
        code = cli.main(["build", str(case.model), "-o", str(case.out), *map(str, options)])
        captured = capsys.readouterr()
        return SimpleNamespace(code=code, out=captured.out, err=captured.err)

    return run
