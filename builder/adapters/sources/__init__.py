"""Locates the files that a lock names, and fetches them into the cache."""
