"""The dimensions that an input declares, and which of them is the batch."""

from __future__ import annotations

import re

from onnx import TensorShapeProto, ValueInfoProto

#: Sizes, symbols, and None for an open dimension without a name.
Declared = tuple[int | str | None, ...]
#: Exporters write these for any open dimension, so two of them need not be equal.
PLACEHOLDERS = ("", "?", "*", "-1", "None", "unk", "unknown", "dynamic")
NAMES_A_LENGTH = re.compile("seq|len|time|token|frame|height|width", re.IGNORECASE)


def declared_dims(port: ValueInfoProto) -> Declared | None:
    tensor = port.type.tensor_type
    return tuple(map(_dimension, tensor.shape.dim)) if tensor.HasField("shape") else None


def batch_axis(dims: Declared) -> int | None:
    """The open axis that is called a batch, or else an open first axis that is not plainly something else."""
    for axis, dim in enumerate(dims):
        if isinstance(dim, str) and "batch" in dim.lower():
            return axis
    if not dims or isinstance(first := dims[0], int):
        return None
    return None if first and (NAMES_A_LENGTH.search(first) or first in dims[1:]) else 0


def _dimension(dim: TensorShapeProto.Dimension) -> int | str | None:
    if dim.HasField("dim_value"):
        return dim.dim_value if dim.dim_value >= 0 else None
    return None if dim.dim_param in PLACEHOLDERS else dim.dim_param
