"""Upgrade a lock, and hold back only what breaks the image."""
