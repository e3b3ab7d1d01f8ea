"""Runs the user's code in another process that can crash or hang, as that code is in this one. It knows no checks."""
