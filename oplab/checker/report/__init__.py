"""Findings as a verdict, as text, as replay code and as a file."""
