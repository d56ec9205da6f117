"""Signals: the matrices of run-time numbers that tensors are described by. Rows are tokens."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from onnx import TensorProto

from finn_steps.lower.refusal import Refusal

FLOAT = "FLOAT32"
# FINN carries integers in float32, which holds none beyond this exactly.
EXACT_LIMIT = 2**24 - 1


class Bounds(NamedTuple):
    low: int
    high: int

    @classmethod
    def of(cls, array: np.ndarray) -> Bounds:
        return cls(int(array.min()), int(array.max()))

    @classmethod
    def of_datatype(cls, name: str | None) -> Bounds | None:
        """None unless the type is an unbroken run of integers."""
        if name in ("BINARY", "TERNARY"):
            return cls(0 if name == "BINARY" else -1, 1)
        kind, _, bits = (name or "").partition("INT")
        if kind not in ("", "U") or not bits.isdigit():
            return None
        return cls(0, 2 ** int(bits) - 1) if kind else cls(-(2 ** (int(bits) - 1)), 2 ** (int(bits) - 1) - 1)

    @property
    def magnitude(self) -> int:
        return max(-self.low, self.high)

    @property
    def bits(self) -> int:
        """At least 2: FINN reads one-bit operands of a matrix product as bipolar."""
        if self.low < 0:
            return max(2, max(-self.low - 1, self.high).bit_length() + 1)
        return max(2, self.high.bit_length())

    @property
    def datatype(self) -> str:
        return f"{'' if self.low < 0 else 'U'}INT{self.bits}"

    def times(self, other: Bounds) -> Bounds:
        corners = [a * b for a in self for b in other]
        return Bounds(min(corners), max(corners))

    def covering(self, *others: Bounds) -> Bounds:
        return Bounds(min(b.low for b in (self, *others)), max(b.high for b in (self, *others)))


class Signal:
    @property
    def size(self) -> tuple[int, int]:
        """Rows and columns."""
        raise NotImplementedError

    def misused(self) -> Refusal:
        """Why a signal that exists only inside a larger operator cannot be read on its own."""
        raise NotImplementedError


@dataclass(frozen=True, eq=False)
class Stream(Signal):
    """A tensor of the lowered graph. Its last axis holds the columns."""

    name: str
    shape: tuple[int, ...]
    bounds: Bounds | None  # None for floats
    datatype: str
    on_host: bool = False
    accumulator: bool = False  # a sum of products that no quantizer has narrowed yet
    elem_type: int = TensorProto.FLOAT

    @property
    def size(self) -> tuple[int, int]:
        return math.prod(self.shape[:-1]), math.prod(self.shape[-1:])

    @property
    def range(self) -> Bounds:
        assert self.bounds is not None, "only integer streams have a range"
        return self.bounds

    @property
    def declared(self) -> Bounds:
        """What the datatype can hold, which is what the host derives other types from."""
        return Bounds.of_datatype(self.datatype) or self.range


class Term(NamedTuple):
    stream: Stream
    scale: np.ndarray  # (1, 1) or (1, columns)


@dataclass(frozen=True, eq=False)
class Sum(Signal):
    """Scaled streams and a bias that may vary by token. Its reader decides how they are added."""

    terms: tuple[Term, ...]
    bias: np.ndarray

    @property
    def size(self) -> tuple[int, int]:
        return self.terms[0].stream.size
