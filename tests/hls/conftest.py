import pytest

from finn_steps import hls


def _need(*names):
    missing = [tool.name for tool in hls.simulation_tools() if not tool.path and tool.name in names]
    if missing:
        pytest.skip(f"needs {' and '.join(missing)}")


@pytest.fixture
def compiler():
    _need("g++", "ap_types headers")


@pytest.fixture
def libraries(compiler):
    _need("finn-hlslib", "attention-hlslib")
