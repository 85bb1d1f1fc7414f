"""Notices a custom recognizer that costs more than the NER which the gate saves.

This goes by the clock, so it only gives advice. No result or counter depends on it.
"""

import logging
from collections import Counter

from spacy_piigate.setting_syntax import format_setting

logger = logging.getLogger("spacy_piigate")

# spaCy's NER takes less than this.
_SECONDS_PER_CALL, _SECONDS_PER_CHARACTER = 0.001, 0.00002
# Fewer slow calls may be caused by a busy machine.
_MIN_CONSECUTIVE_CALLS = 5


def format_remedy(name: str) -> str:
    return f"It is slow, and runs on every text. To gate it, set {format_setting('skip', [name])}."


class SlowRecognizers:
    def __init__(self) -> None:
        self.names: set[str] = set()
        self.slow_calls: Counter[str] = Counter()
        self._consecutive_counts: Counter[str] = Counter()

    def record(self, name: str, seconds: float, character_count: int) -> None:
        if seconds <= _SECONDS_PER_CALL + _SECONDS_PER_CHARACTER * character_count:
            self._consecutive_counts[name] = 0
            return
        self.slow_calls[name] += 1
        self._consecutive_counts[name] += 1
        if self._consecutive_counts[name] >= _MIN_CONSECUTIVE_CALLS and name not in self.names:
            self.names.add(name)
            logger.warning("%s cancels most of the gate's gain. %s", name, format_remedy(name))
