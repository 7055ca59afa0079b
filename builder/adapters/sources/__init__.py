"""Where the files that a lock names are, and getting them into the cache."""
