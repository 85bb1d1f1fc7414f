"""Masks what an analyzer finds, with presidio-anonymizer's operators."""
