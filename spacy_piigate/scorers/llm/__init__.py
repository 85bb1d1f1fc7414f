"""The hidden state of a prompted language model. Needs the `qwen` extra, and no spaCy."""
