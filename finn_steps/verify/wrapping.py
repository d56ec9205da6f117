"""`verified`: the same steps under the same names, each followed by a check."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping
from functools import partial
from typing import Any

from finn_steps.build_step import BuildStep
from finn_steps.errors import FinnStepsError
from finn_steps.host import reported_as_user_error
from finn_steps.host.step_lookup import resolve_step
from finn_steps.verify.session import Plan, Session

Step = Callable[[Any, Any], Any]
FAMILIAR_PACKAGES = ("finn", "finn_steps")


class VerifiedStep:
    def __init__(self, step: Step | str, listed: list[VerifiedStep]) -> None:
        self.step = step
        self.listed = listed
        self.__name__ = _name(step)
        self.__doc__ = None if isinstance(step, str) else step.__doc__

    def __call__(self, model: Any, cfg: Any) -> Any:
        with reported_as_user_error():
            position = self.listed.index(self)
            later = [] if getattr(cfg, "stop_step", None) == self.__name__ else self.listed[position + 1 :]
            pins = {name: pin for each in self.listed for name, pin in each.pins.items()}
            may_change = any(each.may_change_ports for each in later)
            plan = Plan(self.__name__, self.foreign, may_change, not later, pins)
            return Session.of(cfg, self.__name__, model).run(self._unchecked, plan, model)

    def _unchecked(self, model: Any, cfg: Any) -> Any:
        return (resolve_step(self.step) if isinstance(self.step, str) else self.step)(model, cfg)

    @property
    def foreign(self) -> bool:
        """Whether the step is the user's own."""
        if isinstance(self.step, str):
            return "." in self.step and self.step.partition(".")[0] not in FAMILIAR_PACKAGES
        return (getattr(self.step, "__module__", None) or "").partition(".")[0] not in FAMILIAR_PACKAGES

    @property
    def may_change_ports(self) -> bool:
        return self.foreign or self.__name__ == "step_adapt_io"

    @property
    def pins(self) -> Mapping[str, Any]:
        """The `values` option of `step_fix_shapes`, which reports a malformed one itself."""
        values = self.step.options.get("values") if isinstance(self.step, BuildStep) else None
        return values if isinstance(values, Mapping) else {}

    def __repr__(self) -> str:
        return f"<verified step {self.__name__}>"


def verified(steps: Iterable[Step | str]) -> list[Step]:
    """Wrap ours, the host's (by name) and the user's steps. A wrong graph stops the build at its step."""
    if isinstance(steps, str) or not isinstance(steps, Iterable):
        raise FinnStepsError("verified() takes a list of steps. Put a single step in brackets.")
    listed: list[VerifiedStep] = []
    for step in steps:
        if not isinstance(step, str) and not callable(step):
            raise FinnStepsError(f"{step!r} is not a step. Give a FINN step's name, or a function.")
        listed.append(VerifiedStep(step.step if isinstance(step, VerifiedStep) else step, listed))
    return list(listed)


def _name(step: Step | str) -> str:
    if isinstance(step, str):
        return step.rpartition(".")[2]
    if isinstance(step, partial) and not hasattr(step, "__name__"):
        return _name(step.func)
    return getattr(step, "__name__", type(step).__name__)
