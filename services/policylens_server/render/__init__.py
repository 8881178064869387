"""Overlays, graph pictures and HTML reports."""
