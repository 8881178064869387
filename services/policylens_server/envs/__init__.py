"""What an environment is, and the ones that can be played."""
