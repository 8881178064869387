"""Finds the wiring fault of a deployed agent. docs/check.md describes the method."""
