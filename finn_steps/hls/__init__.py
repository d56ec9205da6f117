"""Generated HLS code: its repairs, its simulation with g++, and the logs of the tools that read it."""

from typing import Any

from finn_steps.hls.logs import Finding, explain, explain_text
from finn_steps.hls.tools import Tool, simulation_tools

__all__ = ["Finding", "Tool", "explain", "explain_text", "simulation_tools"]


def fix_elementwise(*args: Any, **kwargs: Any) -> Any:
    raise NotImplementedError


def fix_attention(*args: Any, **kwargs: Any) -> Any:
    raise NotImplementedError


def simulate_cpp(*args: Any, **kwargs: Any) -> Any:
    raise NotImplementedError
