"""The rule that converts scores to decisions, with its settings, storage and counters."""
