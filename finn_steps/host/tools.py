"""Which FINN and which Xilinx tools this machine has. No tool is ever started."""

import importlib.metadata
import os
import re
import shutil
from pathlib import Path
from typing import NamedTuple

from finn_steps.host.boards import Target
from finn_steps.host.setup import has_finn, is_finn_plus, prepare_finn, vivado_root

FETCH_DEPENDENCIES = "run `finn deps update`"


class XilinxTool(NamedTuple):
    """`path` is None where the tool is missing."""

    name: str
    path: Path | None
    remedy: str

    @property
    def version(self) -> str | None:
        """FINN too reads the version from the path."""
        found = re.findall(r"\b20\d\d\.\d\b", str(self.path or ""))
        return found[-1] if found else None


def package_version(name: str) -> str | None:
    try:
        return importlib.metadata.version(name)
    except importlib.metadata.PackageNotFoundError:
        return None


def host_name() -> str | None:
    if not has_finn():
        return None
    name, package = ("FINN+", "finn-plus") if is_finn_plus() else ("AMD's FINN", "finn")
    return f"{name} {package_version(package) or '(version unknown)'}"


def vivado() -> XilinxTool:
    return XilinxTool("Vivado", vivado_root(), "source Vivado's settings64.sh, which sets XILINX_VIVADO")


def vitis_hls() -> XilinxTool:
    # From 2025.1, HLS is a mode of vitis-run.
    program = "vitis-run" if (vivado().version or "") > "2024.2" else "vitis_hls"
    roots = filter(None, map(os.environ.get, ("XILINX_HLS", "XILINX_VITIS")))
    folders = [os.environ.get("FINN_TOOL_DIR_OVERRIDE"), os.environ.get("PATH"), *(f"{r}/bin" for r in roots)]
    found = shutil.which(program, path=os.pathsep.join(filter(None, folders)))
    return XilinxTool("Vitis HLS", Path(found) if found else None, "source Vitis HLS's settings64.sh")


def alveo_tools(platform: str | None = None) -> list[XilinxTool]:
    return [
        XilinxTool("Vitis", _under("XILINX_VITIS", "bin/v++"), "source Vitis's settings64.sh"),
        XilinxTool("XRT", _under("XILINX_XRT", "bin"), "source XRT's setup.sh, which sets XILINX_XRT"),
        XilinxTool(
            f"platform {platform}" if platform else "Alveo platforms",
            _under("PLATFORM_REPO_PATHS", platform or ""),
            "install the card's development platform, and set PLATFORM_REPO_PATHS to the folder above it",
        ),
    ]


def _under(variable: str, content: str) -> Path | None:
    """The folder that the variable names, if it really holds `content`."""
    folders = filter(None, os.environ.get(variable, "").split(os.pathsep))
    return next((Path(folder) for folder in folders if Path(folder, content).exists()), None)


def tools_for_bitfile(target: Target) -> list[XilinxTool]:
    alveo = target.shell_flow == "vitis_alveo"
    return [vivado(), vitis_hls(), *(alveo_tools(target.platform) if alveo else [])]


def dependencies_for_bitfile(target: Target) -> list[XilinxTool]:
    """What FINN+ fetches for itself, beside the header libraries."""
    prepare_finn()
    from finn.util.settings import get_settings

    wanted = {"FINN+'s XSI bridge": get_settings().finn_xsi / "xsi.so"}
    if target.shell_flow == "vivado_zynq":
        wanted["board files"] = get_settings().finn_deps / "board_files"
    return [XilinxTool(name, p if p.exists() else None, FETCH_DEPENDENCIES) for name, p in wanted.items()]


def prepare_synthesis() -> None:
    """Set up the environment of the tools' processes, as FINN+'s own launcher does."""
    from finn.interface import interface_utils, run_finn

    interface_utils.set_synthesis_tools_paths()
    run_finn.prepend_ld_library_paths(run_finn.xilinx_ld_library_paths())
    os.environ.setdefault("XILINX_LOCAL_USER_DATA", "no")
