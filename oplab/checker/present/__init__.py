"""Findings as text, as code and as files."""
