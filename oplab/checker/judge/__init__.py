"""Decides whether a result is wrong, or only rounded."""
