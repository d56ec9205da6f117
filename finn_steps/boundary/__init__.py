"""Gives a model's ports the element types and layouts that the deployment side wants.

`adapt_io` records its work in the model's metadata. To run a model on a user's samples, which may be in
the original or in the adapted form:

    adapted = adaptations(model)  # by the ports' present names; empty before `adapt_io`
    feed = {name: adapted[name].as_port(x) if name in adapted else x for name, x in samples.items()}

Expected outputs convert in the same way, and `Adaptation.to_original` takes results back. For a model
that is yet to be adapted, use `planned_adaptations(model, spec)` and `Adaptation.as_original`.
"""

from finn_steps.boundary.adapt import adapt_io
from finn_steps.boundary.adaptation import Adaptation
from finn_steps.boundary.record import adaptations
from finn_steps.boundary.spec import planned_adaptations

__all__ = ["Adaptation", "adapt_io", "adaptations", "planned_adaptations"]
