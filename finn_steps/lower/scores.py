"""Attention on its way through the walk: what is known of each head so far."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from finn_steps.lower.functions import compress
from finn_steps.lower.refusal import Refusal
from finn_steps.lower.signals import Bounds, Signal, Stream

# A score this far below another, in the Softmax's own units, is lost in the rounding of their sum.
NEGLIGIBLE = 17.0


class Levels(NamedTuple):
    """A quantizer inside attention: `bounds.low` plus the thresholds that its input reaches."""

    thresholds: np.ndarray  # (1, steps)
    bounds: Bounds


@dataclass(frozen=True, eq=False)
class Head:
    queries: Stream
    keys: Stream
    score_levels: Levels | None = None
    scale: float = 1.0  # of the integer scores, as the Softmax sees them
    banned: np.ndarray | None = None  # (queries, keys)
    banned_at_run_time: Stream | None = None  # (1, 1, keys) or (1, queries, keys), 1 where banned
    weight_levels: Levels | None = None

    @property
    def shape(self) -> tuple[int, int]:
        return self.queries.size[0], self.keys.size[0]

    @property
    def products(self) -> Bounds:
        return sum_of_products(self.queries.range, self.keys.range, self.queries.size[1])

    @property
    def scores(self) -> Bounds:
        return self.score_levels.bounds if self.score_levels else self.products

    @property
    def ban_depth(self) -> float:
        """How far a score must be lowered to count for nothing, whatever the other scores are."""
        return self.scale * (self.scores.high - self.scores.low) + NEGLIGIBLE + math.log(self.shape[1])


@dataclass(frozen=True, eq=False)
class Switch:
    """A tensor that is `on` where one run-time bit is set, and `off` elsewhere."""

    source: Stream
    states: tuple[float, float]  # the source's values for off and on
    index: np.ndarray
    off: np.ndarray
    on: np.ndarray


@dataclass(frozen=True, eq=False)
class Scores(Signal):
    """One row per query; the heads' keys side by side."""

    heads: tuple[Head, ...]
    gate: Switch | None = None  # a bias that depends on the run, in steps of the scores
    softmax: str | None = None  # the Softmax's exported name, once it has been applied
    shifted: bool = False  # by a run-time amount for each query, which only a Softmax ignores

    @property
    def size(self) -> tuple[int, int]:
        queries, keys = self.heads[0].shape
        return queries, keys * len(self.heads)

    def of_head(self, matrix: np.ndarray, number: int) -> np.ndarray:
        keys = self.heads[0].shape[1]
        return compress(matrix if matrix.shape[1] == 1 else matrix[:, number * keys : (number + 1) * keys])

    def misused(self) -> Refusal:
        if self.softmax is None:
            return Refusal(
                "it reads a product of two activations, which FINN computes only inside attention",
                "let only a scale, a quantizer and a mask stand between the product and its Softmax",
            )
        return Refusal(
            "it reads attention weights, which never leave FINN's attention node",
            "use the weights only to weigh the values, and do not return them",
        )


def sum_of_products(a: Bounds, b: Bounds, count: int) -> Bounds:
    return a.times(b).covering(Bounds(0, 0)).times(Bounds(count, count))
