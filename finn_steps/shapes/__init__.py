"""Not written yet."""

from typing import Any


def fix_shapes(*args: Any, **kwargs: Any) -> Any:
    raise NotImplementedError


def shapes_for_build(*args: Any, **kwargs: Any) -> Any:
    raise NotImplementedError
