"""The only package that imports finn. Differences between hosts end here."""

from finn_steps.host.nodes import require_nodes
from finn_steps.host.setup import prepare_finn
from finn_steps.host.user_errors import reported_as_user_error

__all__ = ["prepare_finn", "reported_as_user_error", "require_nodes"]
