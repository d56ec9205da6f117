"""The errors that a user can fix."""


class FinnStepsError(Exception):
    """Bad usage or input. The message names the cause and the fix."""

    exit_code = 2


class BuildError(FinnStepsError):
    """The input was readable, but a build or a check on it failed."""

    exit_code = 1
