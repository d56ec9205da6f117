"""Executes models, and checks every stage of a build."""

from finn_steps.verify.drawing import draw_inputs
from finn_steps.verify.executor import execute
from finn_steps.verify.finn_api import execute_parent, verify_step
from finn_steps.verify.wrapping import verified

__all__ = ["draw_inputs", "execute", "execute_parent", "verified", "verify_step"]
