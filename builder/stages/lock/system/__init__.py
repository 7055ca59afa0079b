"""The operating system in a lock: Debian packages, and the base image."""
