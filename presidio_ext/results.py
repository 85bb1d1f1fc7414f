"""The metadata of a `RecognizerResult`: which recognizer made it, and whether the gate did."""

from collections.abc import Collection, Iterable

from presidio_analyzer import RecognizerResult

from spacy_piigate.ranges import Range

ACCEPTED_KEY = "pii_gate_accepted"


def get_recognizer_id(result: RecognizerResult) -> str | None:
    return (result.recognition_metadata or {}).get(RecognizerResult.RECOGNIZER_IDENTIFIER_KEY)


def mark_accepted(results: Iterable[RecognizerResult], accepted: Collection[Range]) -> None:
    for result in results:
        if (result.start, result.end) in accepted:
            result.recognition_metadata = {
                **(result.recognition_metadata or {}),
                ACCEPTED_KEY: True,
            }
            if result.analysis_explanation:
                result.analysis_explanation.textual_explanation = (
                    f"Accepted as {result.entity_type} by pii_gate, in place of the NER"
                )


def is_accepted(result: RecognizerResult) -> bool:
    return ACCEPTED_KEY in (result.recognition_metadata or ())
