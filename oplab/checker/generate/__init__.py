"""Makes examples: from descriptions, concrete arrays or Hypothesis strategies."""
