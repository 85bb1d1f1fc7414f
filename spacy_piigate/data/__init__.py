"""Reading, labelling and writing users' files."""
