"""Runs the code under test, guarded."""
