"""One module per command. Each defers its imports until it runs, so that `--help` is fast."""
