"""The words of the checker: what is checked, one call of it, what went wrong, and the verdict."""
