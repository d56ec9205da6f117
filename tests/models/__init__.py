"""A seeded generator of quantized transformers, with PyTorch's answers. Only `export` loads torch.

case = export(Spec(heads=4, mask="causal"), samples=8)
case.model, case.inputs, case.expected, case.write(folder)
"""

from tests.models.case import Case, export
from tests.models.spec import FLAWS, Spec, random_spec

__all__ = ["FLAWS", "Case", "Spec", "export", "random_spec"]
