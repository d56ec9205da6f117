"""Boards, from the host's own tables."""

import difflib
from dataclasses import dataclass

from finn_steps.errors import FinnStepsError
from finn_steps.host.setup import require_finn


@dataclass(frozen=True)
class Target:
    """What a build is for. A bare part has no shell, so it gets estimates but no bitfile."""

    part: str
    board: str | None = None
    shell_flow: str | None = None
    platform: str | None = None


def boards() -> dict[str, Target]:
    require_finn()
    from finn.util import basic

    def shell_flow(name: str) -> str | None:
        if name in basic.alveo_default_platform:
            return "vitis_alveo"
        return "vivado_zynq" if name in basic.pynq_part_map else None

    return {
        name: Target(part, name, shell_flow(name), basic.alveo_default_platform.get(name))
        for name, part in basic.part_map.items()
    }


def find_board(name: str) -> Target:
    """The board of that name, whatever its case and punctuation."""
    known = {_plain(board): target for board, target in boards().items()}
    wanted = _plain(name)
    if wanted in known:
        return known[wanted]
    near = [key for key in known if wanted and (wanted in key or key in wanted)]
    near = near or difflib.get_close_matches(wanted, known, n=3)
    hint = f"Did you mean {' or '.join(str(known[key].board) for key in near)}? " if near else ""
    raise FinnStepsError(
        f"FINN knows no board {name!r}. {hint}Its boards: {', '.join(boards())}. "
        "For any other device, give its part with --part."
    )


def capacity(part: str) -> dict[str, int] | None:
    """The resources that the part leaves to a design, where the host's tables have them."""
    from finn.util.platforms import platforms

    for name, target in boards().items():
        if target.part.lower() == part.lower() and name in platforms:
            regions = platforms[name]().compute_resources
            return dict(zip(("LUT", "FF", "BRAM_18K", "URAM", "DSP"), map(sum, zip(*regions))))
    return None


def _plain(name: str) -> str:
    return "".join(filter(str.isalnum, name.lower()))
