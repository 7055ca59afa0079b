"""Translating the files that a team already has into a spec. Nothing in them is run."""
