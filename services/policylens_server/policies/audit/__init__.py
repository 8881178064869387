"""Checks a model's explanations against annotations, its own behaviour, and saliency maps."""
