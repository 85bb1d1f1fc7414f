"""The published head on Qwen3.5-4B: its location, its thresholds and its self-test.

A wrong hidden state still gives plausible probabilities, so the head must classify sentences with
obvious labels before it may skip any text.
"""

from ..errors import GateError
from ..setting_syntax import format_setting
from .linear_head import HeadScorer

REPO = "Jayant9928/pii-gate-qwen3.5-4b-nemotron"
HEAD_FILE = "contains_phi.head.json"
BASE_MODEL = "Qwen/Qwen3.5-4B"
# At this threshold the model card reports 0.5% false negatives.
DEFAULT_THRESHOLD = 0.0297
# At this one it reports 2% false negatives and 4% false positives.
_BALANCED_THRESHOLD = 0.1899
# With those error rates, the probability of exceeding either limit is below 1 in 100,000.
_MAX_FALSE_NEGATIVES, _MAX_ERRORS = 3, 6

# Model-written. Every name and number is invented.
PII_SENTENCES = (
    "My name is Helen Marsh and my social security number is 412-55-7093.",
    "Patient Victor Alvarez, date of birth 1961-03-14, was admitted for surgery.",
    "Please email Priya Raman at priya.raman82@gmail.com about her claim.",
    "You can reach Thomas Becker on his mobile at (415) 555-0182.",
    "Ship the order to Laura Kim, 48 Maple Street, Dayton, Ohio 45402.",
    "The cardholder is James Walker and his card number is 4539 1488 0343 6467.",
    "Nancy Ortiz has the medical record number MRN-0048213.",
    "I am Samuel Adeyemi, and my bank account number is 7730019462.",
    "Emily Novak logs in as enovak77 with the password Tulip!2291.",
    "The driver's license of Carlos Mendes has the number D4418-2290-713.",
    "Our employee Rachel Stein (ID E-20931) lives at 12 Harbor Road in Tampa.",
    "Dear Mr. Peter Lindgren, your health plan number is H-5529-0417.",
)
CLEAN_SENTENCES = (
    "Regular exercise and a balanced diet help to keep the heart healthy.",
    "All equipment should be inspected and cleaned before it is used.",
    "The plan aims to reduce costs and to improve the quality of the service.",
    "Water boils at a lower temperature when the air pressure is low.",
    "A diversified portfolio tends to reduce risk over the long term.",
    "Stir the sauce gently and let it simmer until it thickens.",
    "This section describes the goals and the scope of the project.",
    "The software should be updated whenever a new version is available.",
    "Clear communication is essential for effective teamwork.",
    "Plants need light, water and nutrients in order to grow.",
    "The results suggest that further research is needed in this area.",
    "Store the product in a cool, dry place and keep the lid closed.",
)


def run_self_test(scorer: HeadScorer) -> None:
    """Raise `GateError` unless `scorer` separates the PII sentences from the clean ones."""
    try:
        probabilities = scorer.predict(PII_SENTENCES + CLEAN_SENTENCES)
    except RuntimeError as error:
        raise GateError(
            f"The self-test of the Qwen head raised {type(error).__name__}: {error}. "
            f"Free the device's memory, or use {format_setting('model', 'lite')}."
        ) from error
    pii, clean = probabilities[: len(PII_SENTENCES)], probabilities[len(PII_SENTENCES) :]
    # Counting the correct results makes NaN an error.
    false_negative_count = len(pii) - (pii > DEFAULT_THRESHOLD).sum()
    correct_count = (pii > _BALANCED_THRESHOLD).sum() + (clean <= _BALANCED_THRESHOLD).sum()
    error_count = len(probabilities) - correct_count
    if false_negative_count > _MAX_FALSE_NEGATIVES or error_count > _MAX_ERRORS:
        raise GateError(
            f"The Qwen head failed its self-test: it misclassifies {error_count} of "
            f"{len(probabilities)} obvious sentences, and would skip {false_negative_count} of the "
            f"{len(pii)} with PII. The hidden state is not the one that it was fitted on. Check "
            f"that the model is an unmodified {BASE_MODEL}, try "
            f"{format_setting('dtype', 'float32')}, or use {format_setting('model', 'lite')}."
        )
