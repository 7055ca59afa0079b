"""Other tools' files, read with the line of each value. Nothing in them is run."""
