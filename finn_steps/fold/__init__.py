"""Not written yet."""

from typing import Any


def fold_for_target(*args: Any, **kwargs: Any) -> Any:
    raise NotImplementedError
