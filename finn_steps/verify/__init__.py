"""Not written yet."""

from typing import Any


def execute(*args: Any, **kwargs: Any) -> Any:
    raise NotImplementedError


def execute_parent(*args: Any, **kwargs: Any) -> Any:
    raise NotImplementedError


def verified(*args: Any, **kwargs: Any) -> Any:
    raise NotImplementedError


def verify_step(*args: Any, **kwargs: Any) -> Any:
    raise NotImplementedError
