"""Questions about a build, each with its own answer: is it right, does it fit, is it fast enough?"""

from typing import Literal, NamedTuple

from finn_steps.fold.objectives import frame_rate
from finn_steps.quantize.quality import POOR
from finn_steps.report.facts import Build, Json, Usage
from finn_steps.report.wording import count, duration, percent, sentence

CHECKED = ("pass", "ties")
# From these shares on, ties deserve the user's attention, and a design may fail to route.
MANY_TIES, CROWDED = 0.01, 0.8
MARGIN = 5  # by which a lower bound must fit, for the whole design to be likely to
# Why a check failed, where the fault is not a step's.
BLAMES = {
    "expected": "The expected outputs are not those of the exported model.",
    "samples": "The samples break a condition of the hardware.",
    "export": "The exported model itself cannot be run.",
}


class Answer(NamedTuple):
    question: str
    state: Literal["good", "doubt", "bad", "open"]
    answer: str
    reason: str


def verdicts(build: Build) -> list[Answer]:
    return list(filter(None, [right(build), quality(build), fits(build), fast_enough(build)]))


def headline(build: Build) -> str:
    """For the page's tab. What is wrong with a design comes before what is right with it."""
    faults = {
        "too large": fits(build).state == "bad",
        "too slow": fast_enough(build).state == "bad",
        "poor quality": build.quality and build.quality.is_poor,
        "clock in doubt": is_clock_doubtful(build),
    }
    answer = right(build).answer
    return ", ".join([*filter(faults.get, faults), "wrong" if answer == "no" else answer])


def right(build: Build) -> Answer:
    report, failure = build.verification, build.failure
    if failure and (reason := BLAMES.get(failure.get("blames", ""))):
        return Answer("Right", "bad", "not verified", reason)
    if build.refused_by_fit:
        return Answer("Right", "open", "not built", "The build stopped, since the design does not fit.")
    if failure:
        answer = "no" if is_failed_check(failure) else "not built"
        where = f"failed in {failure['step']}" if failure["step"] else "stopped before its first step"
        return Answer("Right", "bad", answer, f"The build {where}.")
    text, deviation = _agreement(build), report.get("deviation") or {}
    if share := deviation.get("share", 0):
        text += f" {percent(share)} of the output values differ, by up to {deviation['largest']:.3g}."
    if not report.get("verified"):
        undecided = build.steps and build.steps[-1].get("undecided")
        answer = f"not verified, {count(undecided, 'sample')} undecided" if undecided else "not verified"
        return Answer("Right", "doubt", answer, " ".join(filter(None, (report.get("why_unverified"), text))))
    parts = ["verified", "up to ties"] if share else ["verified"]
    if conditions := len(report.get("assumes", [])):
        parts.append(f"on {count(conditions, 'condition')}")
    if unsimulated := build.measured.get("samples") == 0:
        parts.append("but not as Verilog")
    return Answer("Right", "doubt" if share >= MANY_TIES or unsimulated else "good", ", ".join(parts), text)


def quality(build: Build) -> Answer | None:
    """Being equal to the export says nothing of how good the export is."""
    if not (measured := build.quality):
        return None
    if measured.is_poor:
        return Answer("Quality", "bad", "poor", f"{measured} {POOR}")
    return Answer("Quality", "good", "good", str(measured))


def is_failed_check(failure: Json) -> bool:
    """Whether the step made a wrong graph. Otherwise it refused the model, or crashed."""
    return "reproducer" in failure


def _agreement(build: Build) -> str:
    checked = [step for step in build.steps if step["status"] in CHECKED]
    if not checked:
        return "No step was checked."
    samples = count(max(step.get("samples") or 0 for step in checked), "sample")
    reference = "expected outputs" if checked[-1].get("reference") == "expected" else "exported model"
    text = f"{len(checked)} of {count(len(build.steps), 'step')} agree with the {reference} on {samples}"
    ties = max(step.get("ties") or 0 for step in checked)
    return f"{text}, apart from {count(ties, 'rounding tie')}." if ties else f"{text}."


def fits(build: Build) -> Answer:
    if build.failure and build.failure.get("too_large"):
        return Answer("Fits", "bad", "no", "The model's weights alone exceed the part.")
    if not build.usage:
        return Answer("Fits", "open", "not known", "The build has no resource estimates.")
    known = [usage for usage in build.usage if usage.available is not None]
    if not known:
        reason = f"FINN has no figures for {build.part or 'the part'}, so the fit was not checked."
        return Answer("Fits", "open", "not known", reason)
    fullest = max(known, key=lambda usage: usage.share or 0)
    bound, source = "at least " * build.is_lower_bound, "Yosys's count" if build.yosys else "The estimate"
    if over := build.exceeded:
        excess = " and ".join(
            f"{usage.name} ({bound * bool(usage.available)}{taken(usage)})" for usage in over
        )
        share = f"{percent(build.allowed_share)} of " * (build.allowed_share < 1)
        return Answer("Fits", "bad", "no", f"{source} exceeds {share}{build.part} in {excess}.")
    reason = (
        f"{source} takes {bound}{taken(fullest)} of {build.part} in {fullest.name}, its fullest resource."
    )
    if build.is_lower_bound:
        unknown = len(build.unknown)
        missing = (
            f"The logic of {count(unknown, 'layer')} is not counted."
            if unknown
            else "FIFO sizing may add more."
        )
        if (fullest.share or 0) <= 1 / MARGIN:
            return Answer(
                "Fits", "good", "likely", f"{reason} {missing} Even {MARGIN} times as much would fit."
            )
        return Answer("Fits", "doubt", "not certain", f"{reason} {missing}")
    if any(usage.name == "LUT" and (usage.share or 0) > CROWDED for usage in known):
        return Answer("Fits", "doubt", "barely", f"{reason} So full a part may fail to route.")
    return Answer("Fits", "good", "yes", reason)


def taken(usage: Usage) -> str:
    return percent(usage.share or 0) if usage.available else "the part has none"


def fast_enough(build: Build) -> Answer:
    fps, target = build.per_second("cycles_per_frame"), build.folding.get("target_fps")
    if not fps:
        return Answer("Fast enough", "open", "not known", "The build has no cycle counts.")
    by_token = build.memory.get("cycles_per_token") and build.per_second("cycles_per_token")
    tokens = f" or {frame_rate(by_token)} tokens/s" if by_token else ""
    rate = f"{frame_rate(fps)} frames/s{tokens}, {build.how_known('cycles_per_frame')}"
    if build.refused_by_fit:
        return Answer("Fast enough", "open", "not built", f"The design that does not fit would give {rate}.")
    doubtful = is_clock_doubtful(build)
    if not build.has_target:
        reason = f"{rate}. {_clock(build)} Set a target with --fps or --target-latency-us."
        return Answer("Fast enough", "doubt" if doubtful else "open", "no target", reason)
    reason = sentence(f"{rate}, for a target of {target:,}" if target else rate)
    if most_us := build.folding.get("target_latency_us"):
        if not (latency := build.latency_seconds):
            return Answer("Fast enough", "open", "not known", f"{reason} The latency is not known yet.")
        taken = f"{duration(latency)}, {build.how_known('latency_cycles')}"
        reason = f"A frame takes {taken}, for a target of {duration(most_us / 1e6)}. {reason}"
    if is_too_slow(build):
        return Answer("Fast enough", "bad", "no", build.folding.get("shortfall") or reason)
    if doubtful:
        return Answer("Fast enough", "doubt", "only if it meets its clock", f"{reason} {_clock(build)}")
    return Answer("Fast enough", "good", "yes", f"{reason} {_clock(build)}")


def is_too_slow(build: Build) -> bool:
    return _misses_target(build) and not build.refused_by_fit


def _misses_target(build: Build, speed: float = 1) -> bool:
    """At so many times the build's clock."""
    fps, latency = build.per_second("cycles_per_frame"), build.latency_seconds
    target, most_us = build.folding.get("target_fps"), build.folding.get("target_latency_us")
    too_late = latency and most_us and round(latency * 1e6 / speed, 9) > most_us
    return bool(too_late or (fps and target and fps * speed < target))


def is_clock_doubtful(build: Build) -> bool:
    return round((build.clock_hz or 0) / 1e6, 6) > build.plausible_clock_mhz


def _clock(build: Build) -> str:
    """What is known of the clock, on which every rate rests."""
    clock, path = f"{(build.clock_hz or 0) / 1e6:.4g} MHz", build.longest_path_ns
    doubtful = is_clock_doubtful(build)
    if not path:
        usual = f", and few designs meet more than {build.plausible_clock_mhz:.0f} MHz" * doubtful
        return f"Nothing has checked the clock of {clock}{usual}."
    source = "by Yosys" if build.timing.get("measured", build.yosys) else "estimated"
    found = f"The longest path has {path:.3g} ns of cell delay before routing, {source}"
    if not (likely := build.likely_clock_mhz):
        return f"{found}, so {clock} is unlikely." if doubtful else f"{found}."
    if not doubtful:
        return f"{found}, so {clock} is likely."
    speed = likely * 1e6 / (build.clock_hz or 1)
    gives = f"{frame_rate((build.per_second('cycles_per_frame') or 0) * speed)} frames/s"
    if build.folding.get("target_latency_us") and build.latency_seconds:
        gives += f" and {duration(build.latency_seconds / speed)} for a frame"
    missed = ", and misses the target" * _misses_target(build, speed)
    return f"{found}, so {clock} is unlikely. {likely} MHz is likely, which gives {gives}{missed}."
