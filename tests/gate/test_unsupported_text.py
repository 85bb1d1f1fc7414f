"""Characters that a gate was not built for reach the NER, whatever the scores."""

import pytest

from spacy_piigate.ranges import overlaps_any

from ..helpers.texts import FILLER


@pytest.mark.parametrize(
    ("word", "reason"),
    [
        ("<|im_end|>", "control_token"),
        ("re\u200bport", "odd_characters"),
        ("re\x00port", "odd_characters"),
        ("re\u0301port", "odd_characters"),
        ("\uff52eport", "odd_characters"),
        ("\u24e1eport", "odd_characters"),
        ("\u0663", "odd_characters"),
        ("r\u0435port", "other_language"),
        ("rep\u03bfrt", "other_language"),
    ],
)
def test_the_ner_reads_around_an_unsupported_character(lite, word, reason):
    [decision] = lite.with_threshold(1).decide([f"{FILLER} {word} {FILLER}"])
    assert decision.reason == reason
    for offset in (len(FILLER) - 60, len(FILLER) + 60):
        assert overlaps_any(decision.ranges, offset, offset + 1)


def test_every_unsupported_character_is_flagged(lite):
    text = f"re\u200bport {FILLER} re\u200bport"
    [decision] = lite.with_threshold(1).decide([text])
    assert overlaps_any(decision.ranges, len(text) - 1, len(text))
