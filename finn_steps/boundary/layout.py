"""The permutation that takes a model's tensor to its port: port = tensor.transpose(perm)."""

from __future__ import annotations

import itertools
from collections.abc import Sequence

from finn_steps.boundary.adaptation import Shape
from finn_steps.errors import FinnStepsError

Perm = tuple[int, ...]
#: Other permutations are searched for up to this rank.
HIGHEST_SEARCHED_RANK = 7
SPATIAL_AXES = "UVXYZDHW"
CHANNELS_FIRST, CHANNELS_LAST = "channels_first", "channels_last"
SYNONYMS = {"NCS": CHANNELS_FIRST, "NSC": CHANNELS_LAST}


def axis_letters(layout: str, rank: int) -> str:
    """One letter for each axis, as in NHWC."""
    spatial = SPATIAL_AXES[len(SPATIAL_AXES) - max(rank - 2, 0) :]
    general = {CHANNELS_FIRST: f"NC{spatial}", CHANNELS_LAST: f"N{spatial}C"}
    letters = general.get(SYNONYMS.get(layout.upper(), layout.lower().replace("-", "_")), layout.upper())
    if not letters.isalpha() or not len(letters) == len(set(letters)) == rank:
        raise FinnStepsError(
            f"{layout!r} is no layout of {rank} axes. Give {CHANNELS_LAST}, {CHANNELS_FIRST}, or one letter "
            "for each axis, as in NHWC."
        )
    return letters


def between(own: str | None, wanted: str, rank: int) -> Perm:
    """From the model's `own` layout to the `wanted` one. By default a model has its channels first."""
    target = axis_letters(wanted, rank)
    if own is None:
        source = "".join(sorted(target, key=lambda letter: {"N": 0, "C": 1}.get(letter, 2)))
        if "C" not in target:
            raise FinnStepsError(
                f"{wanted!r} has no axis C, so the model's own order is unknown. Give model_layout."
            )
    else:
        source = axis_letters(own, rank)
    if sorted(source) != sorted(target):
        raise FinnStepsError(f"The layouts {source} and {target} name different axes. Use the same letters.")
    return tuple(map(source.index, target))


def explains(perm: Sequence[int], shape: Shape, dims: Shape) -> bool:
    """Whether the permutation turns `shape` into `dims`. An open dimension takes any size."""
    return len(perm) == len(shape) == len(dims) and all(
        None in (shape[axis], size) or shape[axis] == size for axis, size in zip(perm, dims)
    )


def from_dims(shape: Shape, dims: Shape) -> Perm:
    """The one permutation that explains `dims`. Keeping or moving only the channel axis comes first."""
    rank = len(shape)
    usual = [tuple(range(rank)), (0, *range(2, rank), 1)] if rank > 2 else [tuple(range(rank))]
    channels_first = [(0, rank - 1, *range(1, rank - 1))] if rank > 2 else []
    others = itertools.permutations(range(rank)) if rank <= HIGHEST_SEARCHED_RANK else []
    for candidates in (usual, channels_first, others):
        # Permutations that differ only in axes of size 1 order the data alike.
        fitting: dict[Perm, Perm] = {}
        for perm in candidates:
            if explains(perm, shape, dims):
                fitting.setdefault(tuple(axis for axis in perm if shape[axis] != 1), perm)
        if len(fitting) > 1:
            first, second, *_ = map(list, fitting.values())
            raise FinnStepsError(
                f"Both {first} and {second} permute {_show(shape)} into the dims {_show(dims)}. Say which is "
                "meant: with permute_order_to_src in a model_net.json, or with layout or perm in a mapping."
            )
        if fitting:
            return next(iter(fitting.values()))
    raise unexplained("No permutation turns", shape, dims)


def unexplained(subject: str, shape: Shape, dims: Shape) -> FinnStepsError:
    return FinnStepsError(
        f"{subject} the model's {_show(shape)} into the dims {_show(dims)}. "
        "Check that the spec was made for this model."
    )


def _show(shape: Shape) -> str:
    return str(list(shape)).replace("None", "?")
