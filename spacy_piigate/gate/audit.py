"""Findings that gating lost or gained on one text, for the live audit and for `compare`."""

from collections.abc import Sequence
from typing import NamedTuple

from ..ranges import build_loss_predicate


class AuditFinding(NamedTuple):
    start: int
    end: int
    entity: str
    # False for a pattern match or a waived type: it can cover another finding, but is not counted.
    is_guarded: bool = True


def find_uncovered(
    text: str, findings: Sequence[AuditFinding], others: Sequence[AuditFinding]
) -> list[AuditFinding]:
    """Return the guarded `findings` that have a letter or digit outside all `others`.

    For ungated against gated findings these are the losses, and in reverse the gains.
    """
    is_lost = build_loss_predicate(text, ((other.start, other.end) for other in others))
    return [item for item in findings if item.is_guarded and is_lost(item.start, item.end)]
