"""`lock`: from a spec to the exact files of its image."""
