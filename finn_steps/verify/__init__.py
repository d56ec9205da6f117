"""Executes models, and checks every stage of a build."""

from typing import Any

from finn_steps.verify.drawing import draw_inputs
from finn_steps.verify.executor import execute
from finn_steps.verify.samples import load_inputs, unstack

__all__ = ["draw_inputs", "execute", "execute_parent", "load_inputs", "unstack", "verified", "verify_step"]


def execute_parent(*args: Any, **kwargs: Any) -> Any:
    raise NotImplementedError


def verified(*args: Any, **kwargs: Any) -> Any:
    raise NotImplementedError


def verify_step(*args: Any, **kwargs: Any) -> Any:
    raise NotImplementedError
