"""Counts the changes to operators, so that what was derived from them can tell that it is stale."""

revision = 0
"""Rises whenever an operator is defined or gains a part, which is when execution plans go stale."""


def note() -> None:
    global revision
    revision += 1
