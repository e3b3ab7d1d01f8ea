"""One guarded call of the code under test."""
