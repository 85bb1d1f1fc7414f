"""Tests against other projects, which `.ci/run` installs separately. Otherwise they skip."""
