"""The dimensions that an input declares, and which of them is the batch."""

from __future__ import annotations

import re
from collections.abc import Mapping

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


def size_of(symbol: str, sizes: Mapping[str, int]) -> int | str:
    """The symbol's size, also where it is a sum such as `past_length + 1`. The symbol while it is open."""
    terms = [symbol] if symbol in sizes else [term.strip() for term in symbol.split("+")]
    if not all(term in sizes or (term.isdecimal() and len(terms) > 1) for term in terms):
        return symbol
    return sum(sizes[term] if term in sizes else int(term) for term in terms)


def _dimension(dim: TensorShapeProto.Dimension) -> int | str | None:
    if dim.HasField("dim_value"):
        return dim.dim_value if dim.dim_value >= 0 else None
    return None if dim.dim_param in PLACEHOLDERS else dim.dim_param
