"""Typer commands and terminal output."""
