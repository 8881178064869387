"""Runs a step on a GPU: as one graph of fixed shapes, with games' memories kept there."""
