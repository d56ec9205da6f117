import os
from pathlib import Path

import pytest

LAYOUTS = {
    "2022.2": {"VIVADO": "Vivado/2022.2", "VITIS": "Vitis/2022.2", "HLS": "Vitis_HLS/2022.2"},
    "2025.1": {"VIVADO": "2025.1/Vivado", "VITIS": "2025.1/Vitis", "HLS": "2025.1/Vitis"},
}


def install_tools(machine, version):
    return {
        f"XILINX_{tool}": str(machine.write(f"Xilinx tools/{folder}/settings64.sh").parent)
        for tool, folder in LAYOUTS[version].items()
    }


def test_builds_the_image_and_runs_build_py_as_the_caller(machine):
    result = machine.run("run", machine.project.name)

    assert result.returncode == 0
    assert "estimates" in result.stderr
    build, run = machine.calls
    assert build[0] == "build" and build[-3:-1] == ["--tag", "finn-steps"]
    assert run[0] == "run" and run[-2:] == ["finn-steps", "build.py"]
    assert "--tty" not in run
    assert machine.values("--user") == [f"{os.getuid()}:{os.getgid()}"]
    assert machine.values("--workdir") == [str(machine.project)]
    assert machine.mounts[machine.project] == (machine.project, False)
    assert list(machine.variables) == ["FINN_BUILD_DIR"]
    assert all(source.is_dir() for source, _ in machine.mounts.values())


def test_passes_a_command_an_image_and_extra_options_on(machine):
    command = ["finn-steps", "build", "my model.onnx", "-o", "*"]
    machine.run("run", machine.project, *command, FINN_STEPS_IMAGE="mine", FINN_DOCKER_EXTRA="--cpus 2")

    (run,) = machine.calls
    assert run[-8:] == ["--cpus", "2", "mine", *command]


def test_options_go_to_build_py(machine):
    machine.run("run", machine.project, "--uint8-top-k")

    assert machine.calls[-1][-2:] == ["build.py", "--uint8-top-k"]


def test_refuses_a_script_that_the_container_cannot_see(machine):
    (machine.project / "linked.py").symlink_to(machine.write("elsewhere.py"))

    for script in ("linked.py", "../elsewhere.py"):
        result = machine.run("run", machine.project, script)
        assert (result.returncode, machine.calls) == (2, [])
        assert "is mounted" in result.stderr
    mount = f"-v {machine.root}:{machine.root}"
    assert machine.run("run", machine.project, "linked.py", FINN_DOCKER_EXTRA=mount).returncode == 0


@pytest.mark.parametrize(("cache", "moved"), [("cache", False), ("my cache", True)])
def test_finn_gets_a_build_folder_that_needs_no_quotes(machine, cache, moved):
    machine.run("run", machine.project, XDG_CACHE_HOME=cache)

    outside = machine.root / cache / "finn-steps/build"
    inside = Path("/finn-build") if moved else outside
    assert machine.variables["FINN_BUILD_DIR"] == str(inside)
    assert machine.mounts[inside] == (outside, False)
    assert machine.mounts[Path("/home/builder")] == (outside.parent, False)


@pytest.mark.parametrize("member", [False, True])
def test_keeps_the_group_that_opens_a_shared_folder(machine, member):
    group = str(machine.project.stat().st_gid)
    groups = f"4321 4322 {group if member else ''}"
    machine.write("bin/id", f'#!/bin/sh\n[ "$1" = -G ] && echo {groups} || echo 4321\n')
    machine.run("run", machine.project)

    assert machine.values("--group-add") == ([group] if member else [])


@pytest.mark.parametrize(("failing", "calls"), [("build", 1), ("run", 2)])
def test_stops_with_dockers_status(machine, failing, calls):
    assert machine.run("run", machine.project, **{f"STATUS_OF_{failing}": "7"}).returncode == 7
    assert len(machine.calls) == calls


@pytest.mark.parametrize("version", LAYOUTS)
@pytest.mark.parametrize("sourced", [False, True])
def test_mounts_the_xilinx_tools_read_only(machine, version, sourced):
    folders = install_tools(machine, version)
    tools = machine.root / "Xilinx tools"
    named = {"FINN_XILINX_PATH": tools.name, "FINN_XILINX_VERSION": version}
    machine.run("run", machine.project, **({"XILINX_VIVADO": folders["XILINX_VIVADO"]} if sourced else named))

    assert machine.mounts[tools] == (tools, True)
    assert folders.items() <= machine.variables.items()


def test_mounts_linked_tools_under_both_names(machine):
    install_tools(machine, "2022.2")
    link, tools = machine.root / "Xilinx", machine.root / "Xilinx tools"
    link.symlink_to(tools)
    machine.run("run", machine.project, FINN_XILINX_PATH=link, FINN_XILINX_VERSION="2022.2")

    assert machine.mounts[link] == machine.mounts[tools] == (link, True)


def test_mounts_licence_files_and_keeps_licence_servers(machine):
    named, found = machine.write("site licence.lic"), machine.write("home/.Xilinx/Xilinx.lic")
    machine.run(
        "run",
        machine.project,
        XILINXD_LICENSE_FILE=f"2100@localhost:{named.name}",
        LM_LICENSE_FILE=named,
        **install_tools(machine, "2022.2"),
    )

    assert machine.variables["XILINXD_LICENSE_FILE"] == f"2100@localhost:{named}:{found}"
    assert machine.variables["LM_LICENSE_FILE"] == str(named)
    assert [machine.mounts[named], machine.mounts[found]] == [(named, True), (found, True)]


@pytest.mark.parametrize(
    ("arguments", "variables", "message"),
    [
        ([], {}, "usage: docker/run DIR"),
        (["nowhere"], {}, "'nowhere' is not a folder"),
        (["."], {}, "there is no build.py in"),
        ([".", "other.py"], {}, "there is no other.py in"),
        ([".", "bash"], {"FINN_XILINX_PATH": "nowhere"}, "'nowhere' is not a folder"),
        ([".", "bash"], {"XILINX_VIVADO": "/opt/vivado"}, "does not end in Vivado/VERSION"),
        ([".", "bash"], {"FINN_XILINX_PATH": "."}, "set FINN_XILINX_VERSION"),
        ([".", "bash"], {"FINN_XILINX_PATH": ".", "FINN_XILINX_VERSION": "2024.2"}, "no Vivado 2024.2 in"),
    ],
)
def test_refuses_before_calling_docker(machine, arguments, variables, message):
    result = machine.run("run", *arguments, **variables)

    assert (result.returncode, machine.calls) == (2, [])
    assert message in result.stderr
    assert not machine.home.exists()


@pytest.mark.parametrize("script", ["run", "run-amd", "check-image"])
def test_help(machine, script):
    result = machine.run(script, "--help")

    assert result.returncode == 0
    assert result.stdout.startswith("usage: ") and f"docker/{script}" in result.stdout
