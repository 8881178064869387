"""Comparison: where two agents act differently, and how well each does."""
