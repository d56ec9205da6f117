"""The package as users get it: from a wheel or a git URL, and run far from the checkout."""

import json
import os
import subprocess
import sys
import sysconfig
from pathlib import Path

import pytest

from tests.models.agreement import build_arguments
from tests.models.case import export

pytestmark = pytest.mark.host

CHECKOUT = Path(__file__).parents[2]


def run(*command, cwd):
    environment = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
    result = subprocess.run(command, cwd=cwd, env=environment, capture_output=True, text=True)
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout.strip()


def files_of(package):
    files = (path for path in package.rglob("*") if path.is_file() and "__pycache__" not in path.parts)
    return sorted(path.relative_to(package) for path in files)


@pytest.fixture(scope="module")
def repository(tmp_path_factory):
    """A repository of the working tree as it is now, less what git ignores."""
    folder = tmp_path_factory.mktemp("repository")
    author = ["-c", "user.name=test", "-c", "user.email=test@example.invalid", "-c", "commit.gpgsign=false"]
    run("git", "init", cwd=folder)
    run("git", "--git-dir", folder / ".git", "--work-tree", CHECKOUT, "add", "--all", cwd=CHECKOUT)
    run("git", *author, "commit", "--message", "Snapshot", cwd=folder)
    run("git", "checkout", ".", cwd=folder)
    return folder


@pytest.fixture(scope="module")
def venv(tmp_path_factory):
    """An environment that borrows this one's packages, but not its editable finn-steps."""
    folder = tmp_path_factory.mktemp("venv")
    run(sys.executable, "-m", "venv", folder, cwd=folder)
    (site_packages,) = folder.glob("lib/*/site-packages")
    (site_packages / "borrowed.pth").write_text(sysconfig.get_path("purelib"))
    return folder


@pytest.mark.parametrize("source", ["wheel", "git"])
def test_the_installed_command_builds(source, repository, venv, tmp_path):
    pip = venv / "bin/pip"
    requirement = f"git+{repository.as_uri()}"
    if source == "wheel":
        run(pip, "wheel", "--no-deps", repository, cwd=tmp_path)
        (requirement,) = tmp_path.glob("*.whl")
    run(pip, "install", "--no-deps", "--force-reinstall", requirement, cwd=tmp_path)

    imported = run(venv / "bin/python", "-c", "import finn_steps; print(*finn_steps.__path__)", cwd=tmp_path)
    assert Path(imported).is_relative_to(venv)
    assert files_of(Path(imported)) == files_of(CHECKOUT / "finn_steps")

    run(venv / "bin/finn-steps", *build_arguments(export(), tmp_path), cwd=tmp_path)
    reports = tmp_path / "out/report"
    stages = json.loads((reports / "verification.json").read_text())["steps"]
    assert stages and {stage["status"] for stage in stages} <= {"pass", "ties"}
    assert json.loads((reports / "estimate_network_performance.json").read_text())["max_cycles"] > 0
