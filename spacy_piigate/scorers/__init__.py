"""The models that score text: `lite`, and linear heads on it or on a language model."""

PII = "PII"
"""The output for the default policy as a whole. It is valid wherever an entity type is."""
FOREIGN = "FOREIGN"
"""The output for text that is not in the gate's language."""
