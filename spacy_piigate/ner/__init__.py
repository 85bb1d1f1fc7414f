"""Runs each kind of NER on only the ranges that the gate selects."""
