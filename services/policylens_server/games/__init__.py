"""Game configs, colour rules and concept features."""
