"""Faster ways to stock Presidio's exact results, on verified versions. None imports `gating`."""
