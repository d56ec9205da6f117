"""The element types that a port can have, by the names that specs use."""

from __future__ import annotations

import re
from dataclasses import dataclass

import numpy as np
from onnx import TensorProto, helper

from finn_steps.errors import FinnStepsError

CONTAINER_BITS = (8, 16, 32, 64)
PLAIN = {
    "float32": TensorProto.FLOAT,
    "float16": TensorProto.FLOAT16,
    "bfloat16": TensorProto.BFLOAT16,
    "float64": TensorProto.DOUBLE,
    "bool": TensorProto.BOOL,
    "string": TensorProto.STRING,
}
SYNONYMS = {"float": "float32", "half": "float16", "double": "float64"}


@dataclass(frozen=True)
class ElementType:
    """An integer of any width up to 64 bits travels in the smallest ONNX integer that holds it."""

    name: str
    elem_type: int
    #: The lowest and highest value of an integer type.
    bounds: tuple[int, int] | None = None

    @classmethod
    def named(cls, text: str) -> ElementType:
        name = SYNONYMS.get(text.lower(), text.lower())
        if name in PLAIN:
            return cls(name, PLAIN[name])
        match = re.fullmatch(r"(u?)int([1-9]\d?)", name)
        if not match or (bits := int(match[2])) > CONTAINER_BITS[-1]:
            raise FinnStepsError(
                f"{text!r} is no element type for a port. "
                f"Use uint1 to uint64, int2 to int64, {', '.join(PLAIN)}."
            )
        container = next(width for width in CONTAINER_BITS if width >= bits)
        lowest = 0 if match[1] else -(2 ** (bits - 1))
        elem_type = TensorProto.DataType.Value(f"{match[1]}int{container}".upper())
        return cls(name, elem_type, (lowest, lowest + 2**bits - 1))

    @classmethod
    def of(cls, elem_type: int) -> ElementType:
        return cls.named(TensorProto.DataType.Name(elem_type))

    @property
    def dtype(self) -> np.dtype:
        return helper.tensor_dtype_to_np_dtype(self.elem_type)

    @property
    def is_float(self) -> bool:
        return "float" in self.name

    @property
    def finn_datatype(self) -> str | None:
        if self.name in ("bool", "uint1"):
            return "BINARY"
        return self.name.upper() if self.bounds else None
