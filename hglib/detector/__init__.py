"""A fitted detector: its export from a run, its transfer to another, and its scores."""
