"""Not written yet."""

from typing import Any


def fix_elementwise(*args: Any, **kwargs: Any) -> Any:
    raise NotImplementedError


def fix_attention(*args: Any, **kwargs: Any) -> Any:
    raise NotImplementedError


def simulate_cpp(*args: Any, **kwargs: Any) -> Any:
    raise NotImplementedError
