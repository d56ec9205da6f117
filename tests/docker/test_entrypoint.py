import json
from pathlib import Path

import pytest

import finn_steps

EXISTING_BUILD_SCRIPT = """
import json, sys
import finn.builder.build_dataflow
import neighbour
print(json.dumps([__name__, *sys.argv[1:]]))
sys.exit(3)
"""


@pytest.mark.host
def test_runs_a_script_that_never_heard_of_prepare_finn(machine):
    machine.write("flows/neighbour.py")
    machine.write("flows/build.py", EXISTING_BUILD_SCRIPT)
    package_folder = Path(finn_steps.__file__).parents[1]
    result = machine.run("entrypoint", "flows/build.py", "a b", PYTHONPATH=package_folder)

    assert result.returncode == 3, result.stderr
    assert json.loads(result.stdout.splitlines()[-1]) == ["__main__", "a b"]


def test_sources_the_mounted_tools_and_survives_a_failed_download(machine):
    machine.home.mkdir()
    machine.write("bin/finn", "#!/bin/sh\nexit 1\n")
    vivado = machine.write("the tools/Vivado/settings64.sh", "export SOURCED=vivado").parent
    hls = machine.write("the tools/HLS/settings64.sh", 'export SOURCED="$SOURCED hls"').parent
    result = machine.run("entrypoint", "printenv", "SOURCED", XILINX_VIVADO=vivado, XILINX_HLS=hls)

    assert (result.returncode, result.stdout) == (0, "vivado hls\n")
    assert "'finn deps update' failed" in result.stderr


def test_keeps_the_libraries_that_xrt_adds(machine):
    machine.home.mkdir()
    machine.write("bin/finn", "#!/bin/sh\n")
    vivado = machine.write("Vivado/settings64.sh").parent
    xrt = machine.write("xrt/setup.sh", "export LD_LIBRARY_PATH=$XILINX_XRT/lib").parent
    result = machine.run("entrypoint", "printenv", "LD_LIBRARY_PATH", XILINX_VIVADO=vivado, XILINX_XRT=xrt)

    assert {f"{vivado}/lib/lnx64.o", f"{xrt}/lib"} <= set(result.stdout.strip().split(":"))
