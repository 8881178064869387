"""The training service: checks requests, and runs each job in a subprocess."""
