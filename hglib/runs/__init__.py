"""`collect`, the `Run` that it returns, and a run's blocks and gain."""
