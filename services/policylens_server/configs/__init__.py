"""The config of a training run, and the built-in ones."""
