"""Describes and checks a policy that was trained elsewhere."""
