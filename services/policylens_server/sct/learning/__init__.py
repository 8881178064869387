"""Guidance, PPO and export."""
