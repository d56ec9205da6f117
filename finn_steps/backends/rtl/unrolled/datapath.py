"""Integer arithmetic as a feed-forward circuit, with registers wherever the clock needs them.

Each operation knows its result's range, its LUTs and its delay. It goes into the stage of its latest
operand, or into the next if it would end too late there. Constants are folded, and equal operations shared.
Delays are those of 7-series cells as Yosys gives them.
"""

from __future__ import annotations

import heapq
import math
from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple

import numpy as np

from finn_steps.backends.rtl.blocks import LEAST_DSP_PRODUCT, ceil_div
from finn_steps.devices import Resources, Technology
from finn_steps.graph.bounds import Bounds

# In ns. An input may come from the LUT RAM of a FIFO.
_REGISTER, _INPUT, _LUT, _CARRY_START, _CARRY_BIT = 0.3, 1.2, 0.42, 0.85, 0.03
# Through a whole DSP; up to the register behind its multiplier; and from there to its output.
_DSP, _DSP_MULTIPLIER, _DSP_OUTPUT = 3.65, 1.45, 1.7
_SHIFT_REGISTER = 3  # so many registers in a row become one, if they have the same enable
_TABLE_BITS = 6  # of a LUT's input
_MOST_SHIFTED_TERMS = 3  # a constant factor with more takes a DSP, unless the product is narrow
_NARROW_PRODUCT = 16  # bits


class Signal(NamedTuple):
    name: str
    bounds: Bounds
    stage: int
    arrival: float  # ns after the clock edge
    next_arrival: float = _REGISTER  # behind one register. That of a product ends up inside its DSP

    def arrival_in(self, stage: int) -> float:
        return (self.arrival, self.next_arrival, _REGISTER)[min(stage - self.stage, 2)]


Value = Signal | int


class Wire(NamedTuple):
    name: str
    bits: int
    signed: bool
    expression: str


def bounds_of(value: Value) -> Bounds:
    return value.bounds if isinstance(value, Signal) else Bounds(value, value)


def bits_of(value: Value | Bounds) -> int:
    bounds = value if isinstance(value, Bounds) else bounds_of(value)
    return max(max(-bounds.low - 1, bounds.high).bit_length() + bounds.signed, 1)


def sized(value: Value, bits: int) -> str:
    """Verilog for the value, extended or cut to so many bits."""
    return f"{bits}'({value.name})" if isinstance(value, Signal) else f"{bits}'h{value % (1 << bits):x}"


def _joined(parts: Iterable[str]) -> str:
    return "{" + ", ".join(parts) + "}"


def _signed(value: Value, bits: int | None = None) -> str:
    return f"$signed({sized(value, bits or _signed_bits(value))})"


def _signed_bits(value: Value) -> int:
    return bits_of(value) + (not bounds_of(value).signed)


def _levels(inputs: int) -> int:
    """Of LUTs, for a function of so many bits that a tree can compute."""
    return max(math.ceil(math.log(max(inputs, 1), _TABLE_BITS)), 1)


class Datapath:
    def __init__(self, tech: Technology, longest_path_ns: float) -> None:
        self._dsp, self._longest = tech.dsp, longest_path_ns
        self.tables: dict[tuple[int, int], str] = {}  # one bit of a table's entries, by its length and bits
        self.wires: list[Wire] = []
        self.registers: list[Wire] = []
        self.own_enable: dict[str, int] = {}  # the registers that must end no shift register, and their stage
        self.resources = Resources()
        self._known: dict[str, Signal] = {}
        self._delayed: dict[str, list[Signal]] = {}

    def input(self, expression: str, bounds: Bounds) -> Value:
        """`expression` has `bounds.bits`, as an element of a stream does."""
        signed = f"$signed({expression})" if bounds.signed else expression
        return self._wire(f"{bits_of(bounds)}'({signed})", Signal("", bounds, 0, _INPUT), Resources())

    def aligned(self, values: Sequence[Value]) -> tuple[list[Value], int]:
        """The values in one stage, with time left for the multiplexer of a last register. Also that stage."""
        stage, _ = self._place(values, _LUT)
        return [self._at(value, stage) for value in values], stage

    def add(self, a: Value, b: Value, *, minus: bool = False, within: Bounds | None = None) -> Value:
        """`within` is a narrower range than that of the operands gives, if the result is known to keep it."""
        bounds = (Bounds.minus if minus else Bounds.plus)(bounds_of(a), bounds_of(b))
        bounds = bounds.within(within) if within else bounds
        if b == 0 or (a == 0 and not minus):
            return a if b == 0 else b
        bits, sign = bits_of(bounds), "-" if minus else "+"
        varying = isinstance(a, Signal) and isinstance(b, Signal)
        return self._operation(
            lambda x, y: f"{sized(x, bits)} {sign} {sized(y, bits)}",
            (a, b),
            bounds,
            _CARRY_START + _CARRY_BIT * bits,
            Resources(lut=min(bits, max(bits_of(a), bits_of(b))) if varying else 0),
        )

    def sum(self, added: Iterable[Value], subtracted: Iterable[Value] = ()) -> Value:
        """As a tree that adds the earliest and the narrowest first."""

        def entry(value: Value, minus: bool) -> tuple[tuple[float, ...], int, Value, bool]:
            time = (value.stage, round(value.arrival)) if isinstance(value, Signal) else (-1, 0)
            return (*time, bits_of(value)), next(numbers), value, minus

        numbers = iter(range(2**62))
        heap = [entry(x, minus) for minus, side in ((False, added), (True, subtracted)) for x in side]
        heapq.heapify(heap)
        while len(heap) > 1:
            (*_, a, a_minus), (*_, b, b_minus) = heapq.heappop(heap), heapq.heappop(heap)
            pair = (b, a) if a_minus and not b_minus else (a, b)
            heapq.heappush(heap, entry(self.add(*pair, minus=a_minus != b_minus), a_minus and b_minus))
        *_, total, minus = heap[0] if heap else entry(0, False)
        return self.add(0, total, minus=minus)

    def dot(self, left: Sequence[Value], right: Sequence[Value]) -> Value:
        """A negative constant on the right is subtracted, so that it shares its product with the positive."""
        negative = [isinstance(b, int) and b < 0 for b in right]
        terms = [self.times(a, abs(b) if isinstance(b, int) else b) for a, b in zip(left, right)]
        return self.sum(*([x for x, sign in zip(terms, negative) if sign == side] for side in (False, True)))

    def times(self, a: Value, b: Value) -> Value:
        a, b = sorted((a, b), key=lambda value: (isinstance(value, int), -bits_of(value)))
        bounds = bounds_of(a).times(bounds_of(b))
        if isinstance(a, int) or bounds.low == bounds.high:
            return bounds.low
        if isinstance(b, int):
            zeros = (b & -b).bit_length() - 1
            if zeros or b == 1:
                return self.shifted(self.times(a, b >> zeros), zeros) if zeros else a
            digits = _signed_digits(b)
            if len(digits) <= _MOST_SHIFTED_TERMS or bits_of(bounds) <= _NARROW_PRODUCT:
                return self.sum(*([self.shifted(a, n) for n, d in digits if d == side] for side in (1, -1)))
        wide, narrow = sorted((a, b), key=_signed_bits, reverse=True)
        for cut, other, port in ((wide, narrow, self._dsp.wide_bits), (narrow, wide, self._dsp.narrow_bits)):
            if _signed_bits(cut) > port:
                high = self.shifted(self.times(self.shifted(cut, 1 - port), other), port - 1)
                return self.add(high, self.times(self.low_bits(cut, port - 1), other), within=bounds)
        return self._multiplied(a, b, bounds)

    def _multiplied(self, a: Value, b: Value, bounds: Bounds) -> Value:
        """By one multiplier. A DSP takes the next stage too, unless there is time to pass through it."""

        def product(x: Value, y: Value) -> str:
            return f"{bits_of(bounds)}'({_signed(x)} * {_signed(y)})"

        if bits_of(bounds) < LEAST_DSP_PRODUCT:
            luts = Resources(lut=1.3 * bits_of(a) * bits_of(b))
            return self._operation(product, (a, b), bounds, _CARRY_START + 3 * _LUT, luts)
        stage, arrival = self._place((a, b), _DSP_MULTIPLIER)
        result = Signal("", bounds, stage, arrival - _DSP_MULTIPLIER + _DSP, _DSP_OUTPUT)
        wire = self._wire(product(self._at(a, stage), self._at(b, stage)), result, Resources(dsp=1))
        return self._at(wire, stage + (result.arrival > self._longest))

    def shifted(self, value: Value, left: int) -> Value:
        """A negative amount shifts to the right, and rounds down."""
        bounds = Bounds(*(end << left if left > 0 else end >> -left for end in bounds_of(value)))
        bits, wide = bits_of(bounds), max(bits_of(bounds), _signed_bits(value))
        shift = f"<<< {left}" if left > 0 else f">>> {-left}"
        if not left:
            return value
        return self._operation(lambda x: f"{bits}'({_signed(x, wide)} {shift})", (value,), bounds, 0)

    def shifted_right(self, value: Value, amount: Value, within: Bounds | None = None) -> Value:
        """Both are at least 0."""
        if isinstance(amount, int):
            return self.shifted(value, -amount)
        bounds = within or Bounds(0, bounds_of(value).high)
        bits, levels = bits_of(bounds), ceil_div(bits_of(amount), 2)
        return self._operation(
            lambda x, n: f"{bits}'({sized(x, bits_of(x))} >> {sized(n, bits_of(n))})",
            (value, amount),
            bounds,
            _LUT * levels,
            Resources(lut=bits * levels),
        )

    def low_bits(self, value: Value, bits: int) -> Value:
        if isinstance(value, int):
            return value % (1 << bits)
        return self._operation(lambda x: sized(x, bits), (value,), Bounds(0, (1 << bits) - 1), 0)

    def at_least(self, a: Value, b: Value) -> Value:
        """1 or 0."""
        gap = bounds_of(a).minus(bounds_of(b))
        bits, varying = max(_signed_bits(a), _signed_bits(b)), isinstance(a, Signal) and isinstance(b, Signal)
        return self._operation(
            lambda x, y: f"{_signed(x, bits)} >= {_signed(y, bits)}",
            (a, b),
            Bounds(int(gap.low >= 0), int(gap.high >= 0)),
            _CARRY_START + _CARRY_BIT * bits / 2 + _LUT * varying,
            Resources(lut=bits * (0.7 if varying else 0.17)),
        )

    def either(self, condition: Value, yes: Value, no: Value, within: Bounds | None = None) -> Value:
        """`yes` where the condition is not 0."""
        if isinstance(condition, int):
            return yes if condition else no
        bounds = within or bounds_of(yes).covering(bounds_of(no))
        bits = bits_of(bounds)
        return self._operation(
            lambda c, x, y: f"|{sized(c, bits_of(c))} ? {sized(x, bits)} : {sized(y, bits)}",
            (condition, yes, no),
            bounds,
            _LUT,
            Resources(lut=bits),
        )

    def largest(self, values: Sequence[Value]) -> Value:
        if len(values) == 1:
            return values[0]
        a, b = self.largest(values[: len(values) // 2]), self.largest(values[len(values) // 2 :])
        return self.either(self.at_least(a, b), a, b, bounds_of(a).maximum(bounds_of(b)))

    def clipped(self, value: Value, limits: Bounds) -> Value:
        below, above = self.at_least(limits.low - 1, value), self.at_least(value, limits.high + 1)
        bounds = bounds_of(value).within(limits)
        return self.either(below, limits.low, self.either(above, limits.high, value, bounds), bounds)

    def table(self, index: Value, function: Callable[[np.ndarray], np.ndarray]) -> Value:
        """Any function of a narrow value."""
        low, high = bounds_of(index)
        entries, address = function(np.arange(low, high + 1)).tolist(), bits_of(index)
        bounds = Bounds(min(entries), max(entries))
        columns = [
            sum((entry >> bit & 1) << (at % (1 << address)) for at, entry in enumerate(entries, low))
            for bit in reversed(range(bits_of(bounds)))
        ]
        if bounds.low == bounds.high:
            return bounds.low
        names = [self.tables.setdefault((1 << address, c), f"T{len(self.tables)}") for c in columns]
        beyond = max(address - _TABLE_BITS, 0)
        # With a plain index, Yosys would make a memory of a table, and move its address register behind it.
        return self._operation(
            lambda x: _joined(f"{name}[$unsigned({sized(x, address)})+:1]" for name in names),
            (index,),
            bounds,
            _LUT * (1.5 + beyond),
            Resources(lut=len(set(names)) << beyond),
        )

    def staircase(
        self, x: Value, edges: Iterable[int], function: Callable[[np.ndarray], np.ndarray]
    ) -> Value:
        """A function that changes only where `x` reaches one of the `edges`."""
        if bits_of(x) <= _TABLE_BITS:
            return self.table(x, function)
        low, high = bounds_of(x)
        starts = [low, *sorted({edge for edge in map(int, edges) if low < edge <= high})]
        levels = function(np.array(starts)).tolist()
        bounds = Bounds(min(levels), max(levels))
        steps = [(edge, a ^ b) for edge, a, b in zip(starts[1:], levels, levels[1:]) if a != b]
        bits = bits_of(bounds)

        def flipped(*reached: Value) -> str:
            """Each step that is reached flips the bits in which its two levels differ."""
            terms = [(1, levels[0]), *((r, change) for r, (_, change) in zip(reached, steps))]
            # One reduction for each bit: Verilator 5.006 miscompiles a long chain of whole words.
            columns = ([sized(r, 1) for r, change in terms if change >> n & 1] for n in reversed(range(bits)))
            return _joined(f"^{_joined(column or [sized(0, 1)])}" for column in columns)

        flips = sum((change % (1 << bits)).bit_count() for _, change in steps)
        reached = [self.at_least(x, edge) for edge, _ in steps]
        return self._operation(flipped, reached, bounds, _LUT * _levels(len(steps)), Resources(lut=flips / 4))

    def _operation(
        self,
        expression: Callable[..., str],
        operands: Sequence[Value],
        bounds: Bounds,
        delay: float,
        cost: Resources = Resources(),  # noqa: B008 (it is frozen)
    ) -> Value:
        if bounds.low == bounds.high:
            return bounds.low
        stage, arrival = self._place(operands, delay)
        placed, result = [self._at(x, stage) for x in operands], Signal("", bounds, stage, arrival)
        if not delay and isinstance(placed[0], Signal):  # mere wiring
            result = result._replace(next_arrival=placed[0].next_arrival)
        return self._wire(expression(*placed), result, cost)

    def _place(self, operands: Sequence[Value], delay: float) -> tuple[int, float]:
        """The first stage in which an operation ends in time, or starts from registers; and when it ends."""
        signals = [x for x in operands if isinstance(x, Signal)]
        first = max((x.stage for x in signals), default=0)
        for stage in range(first, first + 3):
            start = max((x.arrival_in(stage) for x in signals), default=_REGISTER)
            if not delay or start <= _REGISTER or start + delay <= self._longest:
                break
        return stage, start + delay

    def _wire(self, expression: str, result: Signal, cost: Resources) -> Value:
        """Gives `result` its name."""
        bounds = result.bounds
        if bounds.low == bounds.high:
            return bounds.low
        if expression not in self._known:
            name = f"w{len(self.wires)}"
            self.wires.append(Wire(name, bits_of(bounds), bounds.signed, expression))
            self._known[expression] = result._replace(name=name)
            self.resources += cost
        return self._known[expression]

    def _at(self, value: Value, stage: int) -> Value:
        if isinstance(value, int):
            return value
        chain, bits = self._delayed.setdefault(value.name, [value]), bits_of(value)
        while len(chain) <= stage - value.stage:
            name = f"{value.name}_{len(chain)}"
            self.registers.append(Wire(name, bits, value.bounds.signed, chain[-1].name))
            waiting = len(chain) - 1
            shifted = Resources(lut=1, ff=1 - _SHIFT_REGISTER) * (waiting == _SHIFT_REGISTER)
            cells = Resources(ff=1) if waiting < _SHIFT_REGISTER else shifted
            self.resources += cells * bits
            chain.append(Signal(name, value.bounds, chain[-1].stage + 1, chain[-1].next_arrival))
        if stage > value.stage and stage >= _SHIFT_REGISTER:
            self.own_enable[chain[stage - value.stage].name] = stage
        return chain[stage - value.stage]


def _signed_digits(number: int) -> list[tuple[int, int]]:
    """The fewest powers of 2 that add up to the number, each as its exponent and its sign."""
    digits = []
    for exponent in range(number.bit_length() + 1):
        if number & 1:
            digits.append((exponent, 2 - number % 4))
            number -= digits[-1][1]
        number >>= 1
    return digits
