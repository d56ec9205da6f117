"""Parallelism for a frame rate, and what attention costs."""

from finn_steps.fold.plan import fold_for_target

__all__ = ["fold_for_target"]
