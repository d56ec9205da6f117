"""Lets the host's builder print our errors as messages, not as compiler crashes."""

import functools
import sys
from collections.abc import Iterator
from contextlib import contextmanager

from finn_steps.errors import FinnStepsError


@contextmanager
def reported_as_user_error() -> Iterator[None]:
    """Make a `FinnStepsError` a `FINNUserError` too, where FINN+ is loaded."""
    try:
        yield
    except FinnStepsError as error:
        user_error = getattr(sys.modules.get("finn.util.exception"), "FINNUserError", None)
        if user_error and not isinstance(error, user_error):
            ours: type = type(error)
            error.__class__ = _both(ours, user_error)
        raise


@functools.cache
def _both(ours: type, theirs: type) -> type:
    def pickled_as_ours(error: BaseException) -> tuple[object, ...]:
        return ours, error.args, vars(error)

    return type(ours.__name__, (ours, theirs), {"__module__": ours.__module__, "__reduce__": pickled_as_ours})
