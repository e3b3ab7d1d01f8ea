"""Makes a failure small, and finds the conditions that it needs."""
