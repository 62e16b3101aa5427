"""Cross-fitted scores and their stacks, from arrays and texts; independent of any model."""
