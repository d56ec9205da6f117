"""Not written yet."""

from typing import Any


def legalize(*args: Any, **kwargs: Any) -> Any:
    raise NotImplementedError
