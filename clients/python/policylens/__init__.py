"""The PolicyLens client."""
