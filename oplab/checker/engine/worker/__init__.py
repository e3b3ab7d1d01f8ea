"""The process in which the code under test runs, and how that code gets there."""
