"""From the arguments of `check` to a `Case`. No other room sees the keywords."""
