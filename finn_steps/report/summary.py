"""A build in a few sentences. The terminal and the page say the same."""

from collections import Counter

from finn_steps.fold.plan import frame_rate
from finn_steps.report.facts import RESOURCES, Build

CHECKED = ("pass", "ties")


def count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def tally(names: list[str]) -> str:
    return ", ".join(f"{number} {name}" for name, number in Counter(names).most_common())


def amounts(resources: Counter[str]) -> str:
    return ", ".join(f"{resources[name]:,} {name}" for name in RESOURCES if resources[name]) or "none"


def share(build: Build, resource: str) -> float | None:
    """How much of the part the design takes. Infinite where the part has none of what it needs."""
    available = (build.folding.get("capacity") or {}).get(resource)
    if available is None or not (needed := build.total()[resource]):
        return None
    return needed / available if available else float("inf")


def verdict(build: Build) -> tuple[str, str]:
    """A status and its wording. Only a build whose last graph was checked reads as verified."""
    checked = [step for step in build.steps if step["status"] in CHECKED]
    if build.failure:
        return "fail", f"failed in {build.failure['step']}"
    if not checked:
        return "skipped", "not verified"
    if undecided := checked[-1].get("undecided"):
        return "skipped", f"{count(undecided, 'sample')} undecided"
    if build.steps[-1] is not checked[-1]:
        return "pass", f"verified up to {checked[-1]['step']}"
    return "pass", "verified"


def verification(build: Build) -> str:
    checked = [step for step in build.steps if step["status"] in CHECKED]
    if not checked:
        return "no step was checked"
    samples = count(max(step.get("samples") or 0 for step in checked), "sample")
    reference = "expected outputs" if checked[-1].get("reference") == "expected" else "exported model"
    text = f"{len(checked)} of {count(len(build.steps), 'step')} agree with the {reference} on {samples}"
    ties = max(step.get("ties") or 0 for step in checked)
    return f"{text}, apart from {count(ties, 'rounding tie')}" if ties else text


def simulation(build: Build) -> str | None:
    if not (nodes := build.simulation.get("nodes")):
        return None
    agree = sum(node["status"] in CHECKED for node in nodes)
    skipped = sum(node["status"] == "skipped" for node in nodes)
    return f"{agree} of {count(len(nodes), 'layer')} ran as C++ and agree; {skipped} did not run"


def warnings(build: Build) -> list[str]:
    found = [build.folding.get("shortfall")]
    if undecided := build.steps and build.steps[-1].get("undecided"):
        found.append(
            f"The exported model differs from the expected outputs on {count(undecided, 'sample')}, with too "
            "many rounding ties to tell whether they explain it. The build is not verified against that file."
        )
    if over := [name for name in RESOURCES if (share(build, name) or 0) > 1]:
        capacity = Counter({name: build.folding["capacity"][name] for name in over})
        part = build.folding["part"]
        found.append(f"The estimate exceeds {part} in {' and '.join(over)} (it has {amounts(capacity)}).")
    if suspects := [node for node in build.simulation.get("nodes", []) if node.get("suspect")]:
        kinds = tally([node["op_type"] for node in suspects])
        found.append(f"g++ cannot compile {kinds}. Vitis HLS may fail there too; see report/cppsim.json.")
    if build.folding and not build.folding.get("capacity"):
        found.append(f"FINN has no figures for {build.folding['part']}, so the fit was not checked.")
    return list(filter(None, found))


def summary(build: Build) -> dict[str, str]:
    """Lines for the terminal, by their headings."""
    kinds = tally([layer.kind for layer in build.hardware])
    lines = {
        "Hardware": f"{count(len(build.hardware), 'layer')}: {kinds}",
        "Software": tally([node.op_type for node, _ in build.software()]) or "nothing",
    }
    if build.frames_per_second and build.slowest:
        lines["Throughput"] = (
            f"{frame_rate(build.frames_per_second)} frames/s, estimated; the slowest layer is "
            f"{build.slowest.name}, with {build.slowest.cycles:,} cycles"
        )
        lines["Resources"] = f"{amounts(build.total())}, estimated, without FIFOs"
    if build.attention:
        attention = amounts(sum(build.attention.values(), Counter()))
        lines["Attention"] = f"{attention} of those, estimated from its structure (FINN counts 0)"
    lines["Verification"] = verification(build)
    if simulated := simulation(build):
        lines["C++"] = simulated
    if found := warnings(build):
        lines["Warning"] = " ".join(found)
    return lines
