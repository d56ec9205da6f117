from pathlib import Path

import pytest

# Keeps what matters of AMD's launcher: it runs from its own folder, and splits the extra options at spaces.
LAUNCHER = """#!/bin/bash
set -- $FINN_DOCKER_EXTRA "$PWD" "$@"
cp -R "${4%%:*}" "$HOME"
docker run "$@"
"""


@pytest.fixture(autouse=True)
def amd_checkout(machine):
    machine.write("finn/run-docker.sh", LAUNCHER)
    machine.write("plain/flow.py")


def test_puts_only_the_package_on_the_containers_path(machine):
    result = machine.run("run-amd", "finn", "plain", "flow", FINN_DOCKER_EXTRA="--cpus 2", STATUS_OF_run="7")

    assert result.returncode == 7
    (run,) = machine.calls
    assert run[1:3] == ["--cpus", "2"]
    assert run[-4:] == [str(machine.root / "finn"), "build_custom", str(machine.root / "plain"), "flow"]
    source, target, mode = machine.values("-v")[0].split(":")
    assert (machine.values("-e"), mode) == ([f"PYTHONPATH={target}"], "ro")
    assert list(machine.home.glob("*/steps.py")) == [path / "steps.py" for path in machine.home.iterdir()]
    assert not Path(source).exists()


def test_takes_a_flow_by_its_file_name(machine):
    machine.run("run-amd", "finn", "plain", "flow.py", "--fast", FINN_DOCKER_EXTRA="--cpus 2")

    assert machine.calls[-1][-2:] == ["flow", "--fast"]


def test_keeps_the_users_python_path(machine):
    machine.run("run-amd", "finn", "plain", "flow", FINN_DOCKER_EXTRA="-e PYTHONPATH=/mine")

    assert machine.values("-e")[-1] == "PYTHONPATH=/opt/finn-steps:/mine"


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["finn"], "usage: docker/run-amd"),
        (["plain", "finn"], "there is no run-docker.sh in"),
        (["finn", "plain"], "there is no build.py in"),
        (["finn", "with space"], "has a space"),
    ],
)
def test_refuses_before_calling_the_launcher(machine, arguments, message):
    machine.write("with space/build.py")
    result = machine.run("run-amd", *arguments)

    assert (result.returncode, machine.calls) == (2, [])
    assert message in result.stderr
