import csv
import json
import os
import subprocess
import sys
from itertools import pairwise
from pathlib import Path

import pytest

CHECKOUT = Path(__file__).parents[2]
RECORDER = f"""#!{sys.executable} -S
import json, os, sys
with open(os.environ["CALLS"], "a") as calls:
    print(json.dumps(sys.argv[1:]), file=calls)
sys.exit(int(os.environ.get("STATUS_OF_" + sys.argv[1], 0)))
"""


class Machine:
    """A home folder, a project with an awkward name, and a `docker` that only records its arguments."""

    def __init__(self, root):
        self.root = root
        self.home = root / "home"
        self.project = self.write('my "projét", v1: $(x)/build.py').parent
        self.write("bin/docker", RECORDER)

    def write(self, name, text=""):
        path = self.root / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text)
        path.chmod(0o755)
        return path

    def run(self, script, *arguments, **variables):
        path = os.pathsep.join([str(self.root / "bin"), str(Path(sys.executable).parent), os.defpath])
        environment = {"PATH": path, "HOME": self.home, "CALLS": self.root / "calls", **variables}
        command = [CHECKOUT / "docker" / script, *arguments]
        return subprocess.run(command, cwd=self.root, env=environment, capture_output=True, text=True)

    @property
    def calls(self):
        log = self.root / "calls"
        return [json.loads(line) for line in log.read_text().splitlines()] if log.exists() else []

    def values(self, option):
        call = self.calls[-1]
        return [value for name, value in pairwise(call) if name == option]

    @property
    def variables(self):
        return dict(value.split("=", 1) for value in self.values("--env"))

    @property
    def mounts(self):
        """Target to (source, is read-only), parsed as Docker does."""
        rows = [
            dict(field.partition("=")[::2] for field in row) for row in csv.reader(self.values("--mount"))
        ]
        mounts = {Path(row["target"]): (Path(row["source"]), "readonly" in row) for row in rows}
        assert len(mounts) == len(rows), "Docker refuses a target that is mounted twice"
        return mounts


@pytest.fixture
def machine(tmp_path):
    return Machine(tmp_path)
