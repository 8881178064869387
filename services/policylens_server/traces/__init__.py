"""Readers of users' trace files."""
