"""Votes for an imported policy, from running it with parts of its input hidden."""
