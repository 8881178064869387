"""The `policylens` command."""
