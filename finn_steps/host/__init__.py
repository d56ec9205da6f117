"""The only package that imports finn. Differences between hosts end here."""

from finn_steps.host.setup import prepare_finn
from finn_steps.host.user_errors import reported_as_user_error

__all__ = ["prepare_finn", "reported_as_user_error"]


def require_nodes(op_types: "set[str]") -> None:
    prepare_finn()
