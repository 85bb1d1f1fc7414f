"""The `pii_gate` spaCy component, and the means to run a pipeline without its NER."""
