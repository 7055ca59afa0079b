"""A small Serve application."""
