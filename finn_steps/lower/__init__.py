"""Not written yet."""

from typing import Any


def streamline(*args: Any, **kwargs: Any) -> Any:
    raise NotImplementedError


def convert_attention(*args: Any, **kwargs: Any) -> Any:
    raise NotImplementedError


def convert_layers(*args: Any, **kwargs: Any) -> Any:
    raise NotImplementedError
