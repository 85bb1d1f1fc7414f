"""Run these from the repository root, as in `python -m benchmarks.matrix DATA`."""
