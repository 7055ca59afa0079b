"""Parsers for other tools' files. They record the line of each value and execute nothing."""
