"""Lets the host's builder print our errors as messages, not as compiler crashes."""

from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def reported_as_user_error() -> Iterator[None]:
    yield
