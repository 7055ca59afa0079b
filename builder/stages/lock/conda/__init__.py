"""The conda packages in a lock."""
