"""Formats the verdict on whether a gate is cost-effective, consistently for every command."""

from typing import NamedTuple

_MIN_SPEED_UP, _MAX_LOSS_RATIO = 1.2, 0.005
_MAX_EXAMINED_RATIO = 0.85
# A new gate may examine at most factor * the current gate's ratio + offset.
_MAX_GROWTH_FACTOR, _MAX_GROWTH_OFFSET = 1.25, 0.05


class Timings(NamedTuple):
    """Seconds for the same texts. `gate` is the part of `gated` spent in the gate."""

    ungated: float
    gated: float
    gate: float


def build_measured_verdict(
    seconds: Timings, lost_count: int, finding_count: int, gained_count: int, is_calibrated: bool
) -> str:
    """Return the verdict for a gated and an ungated run. The counts exclude waived types."""
    speed_up = seconds.ungated / seconds.gated
    summary = (
        f"{speed_up:.1f}x the speed, with {lost_count} of {finding_count} findings lost and "
        f"{gained_count} gained"
    )
    if speed_up < _MIN_SPEED_UP:
        return _format_verdict("does not pay", summary, _explain_slowness(seconds))
    if lost_count <= _MAX_LOSS_RATIO * finding_count:
        return _format_verdict("pays", summary)
    remedy = (
        "this text is unlike what the gate's guarantee covers" if is_calibrated else "calibrate"
    )
    advice = f"--review FILE writes them out. If they are real PII, {remedy}."
    return _format_verdict("is faster, but check its losses", summary, advice)


def _explain_slowness(seconds: Timings) -> str:
    """Explain a low speed-up.

    The gate's time is reported if it exceeds the budget, or if the rest of the run is within it.
    """
    budget, causes = seconds.ungated / _MIN_SPEED_UP, []
    is_rest_slow = seconds.gated - seconds.gate > budget
    if not is_rest_slow or seconds.gate > budget:
        causes.append(
            f"The gate itself took {seconds.gate:.3g} s, against {seconds.ungated:.3g} s for the "
            "whole ungated run. Use lite or a faster device, or gate a slower recognizer."
        )
    if is_rest_slow:
        causes.append("The reasons show what keeps the NER running.")
    return " ".join(causes)


def build_examined_verdict(
    examined_ratio: float, advice: str, current_ratio: float | None = None
) -> str:
    """Return the verdict for a new gate's examined ratio, relative to the current gate's."""
    summary = f"the NER reads {examined_ratio:.0%} of the text"
    max_ratio = _MAX_EXAMINED_RATIO
    if current_ratio is not None:
        summary += f", against {current_ratio:.0%} with the present gate"
        max_ratio = min(max_ratio, _MAX_GROWTH_FACTOR * current_ratio + _MAX_GROWTH_OFFSET)
    if examined_ratio > max_ratio:
        return _format_verdict("does not pay", summary, advice)
    return _format_verdict("pays", summary, "`piigate compare` measures its speed.")


def _format_verdict(judgement: str, summary: str, advice: str = "") -> str:
    return f"this gate {judgement}: {summary}. {advice}".rstrip()
