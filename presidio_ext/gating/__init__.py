"""How the work of a Presidio analyzer is skipped."""
