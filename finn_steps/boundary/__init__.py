"""Not written yet."""

from typing import Any


def adapt_io(*args: Any, **kwargs: Any) -> Any:
    raise NotImplementedError
