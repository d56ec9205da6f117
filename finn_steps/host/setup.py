"""Makes the host importable, with or without Vivado."""

import importlib.util
import os
import tempfile

from finn_steps.errors import FinnStepsError


def prepare_finn() -> None:
    if importlib.util.find_spec("finn") is None:
        raise FinnStepsError('FINN is not installed. Install it with: pip install "finn-steps[finn-plus]"')
    if "FINN_BUILD_DIR" not in os.environ:
        os.environ["FINN_BUILD_DIR"] = tempfile.mkdtemp(prefix="finn_steps_")
    if "XILINX_VIVADO" not in os.environ:
        import finn.xsi

        finn.xsi.SimEngine = object
        os.environ["XILINX_VIVADO"] = "no-vivado"
    import finn.custom_op.fpgadataflow.reshape  # noqa: F401
