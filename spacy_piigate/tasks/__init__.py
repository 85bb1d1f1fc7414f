"""The Python functions behind the commands that need no Presidio."""
