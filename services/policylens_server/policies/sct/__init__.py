"""Runs a Spatial Concept Transformer that was trained here."""
