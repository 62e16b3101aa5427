"""Tuned numerics: each solver fits many training sets in one pass over the data."""
