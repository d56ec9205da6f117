"""How deeply the modules are pipelined for a clock, and which clock a design is then likely to meet.

Paths are in the cell delays that Yosys gives for the 7 series, which leave out routing.
"""

from __future__ import annotations

from finn_steps.devices import Family, Technology

# No path of a module is longer than this, in ns.
DEEP_PATH_NS, SHALLOW_PATH_NS = 3.5, 6.0


def allowed_path_ns(tech: Technology) -> float:
    """The longest path that is likely to meet the clock once it is routed."""
    return tech.clock_ns * tech.family.path_share


def is_deep(tech: Technology) -> bool:
    """Whether the clock needs the registers that are optional."""
    return allowed_path_ns(tech) < SHALLOW_PATH_NS


def longest_path_ns(tech: Technology) -> float:
    """An estimate: what the modules are built to stay within."""
    return DEEP_PATH_NS if is_deep(tech) else SHALLOW_PATH_NS


def unrolled_path_ns(tech: Technology) -> float:
    """What a generated circuit is built for. It follows a slow clock too, with a margin for its estimates."""
    allowed = allowed_path_ns(tech)
    return round(max(min(allowed, longest_path_ns(tech)), 0.8 * allowed), 3)


def timing(family: Family, path_ns: float, *, measured: bool) -> dict[str, float | bool]:
    """The entry "timing" of ports.json."""
    likely = int(round(1000 * family.path_share / path_ns, 6))
    return {"longest_path_ns": path_ns, "measured": measured, "likely_clock_mhz": likely}


def parameters(tech: Technology) -> dict[str, int]:
    """Of every module that multiplies."""
    return {"DEEP": is_deep(tech), "DSP_BITS": tech.dsp.wide_bits}


def most_booth_rows(tech: Technology, factor_bits: int) -> int:
    """Between two registers. Each row is a carry chain as long as the factor."""
    return 3 if not is_deep(tech) else 2 if factor_bits <= 20 else 1


def tree_span(tech: Technology, bits: int) -> int:
    """The levels of an adder tree between two registers, as in fs_row_reduce.sv."""
    return 1 if is_deep(tech) else 3 if bits <= 12 else 2
