"""Places a graph's nodes in columns, with a lane for each stream that passes a column by."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from statistics import fmean

from onnx import NodeProto

from finn_steps.graph.nodes import reads

NODE_PITCH, LANE_PITCH = 44, 12


@dataclass(eq=False)
class Slot:
    """The node at `position` in the graph or, where that is None, a lane. `sources` lie one column back."""

    position: int | None
    sources: list["Slot"] = field(default_factory=list)
    y: float = 0.0

    @property
    def pitch(self) -> int:
        return LANE_PITCH if self.position is None else NODE_PITCH


def columns(nodes: Sequence[NodeProto]) -> list[list[Slot]]:
    """Nodes must follow their inputs' writers; a stream that runs backwards is not drawn."""
    placed: defaultdict[int, list[Slot]] = defaultdict(list)
    tracks: dict[str, tuple[int, list[Slot]]] = {}  # a stream's first column, and its slot in each from there
    for position, node in enumerate(nodes):
        inputs = [tracks[name] for name in dict.fromkeys(reads(node)) if name in tracks]
        column = max((start + 1 for start, _ in inputs), default=0)
        slot = Slot(position)
        for start, track in inputs:
            for passed in range(start + len(track), column):
                track.append(Slot(None, [track[-1]]))
                placed[passed].append(track[-1])
            slot.sources.append(track[column - 1 - start])
        placed[column].append(slot)
        tracks.update((name, (column, [slot])) for name in node.output)
    result = [placed[column] for column in range(len(placed))]
    for slots in result:
        _spread(slots)
    return result


def _spread(slots: list[Slot]) -> None:
    """Put each slot level with its sources, and move those that overlap apart by the least distance."""
    for slot in slots:
        slot.y = fmean(source.y for source in slot.sources) if slot.sources else 0.0
    slots.sort(key=lambda slot: slot.y)
    offsets, height = [], 0.0
    for slot in slots:
        offsets.append(height + slot.pitch / 2)
        height += slot.pitch
    groups: list[list[float]] = []  # slots that touch, as the places where each would like the column's top
    for slot, offset in zip(slots, offsets):
        groups.append([slot.y - offset])
        while len(groups) > 1 and fmean(groups[-2]) > fmean(groups[-1]):
            last = groups.pop()
            groups[-1] += last
    tops = [top for group in groups for top in [fmean(group)] * len(group)]
    for slot, top, offset in zip(slots, tops, offsets):
        slot.y = top + offset
