"""From a failing example to the smallest one, and the conditions that its failure needs."""
