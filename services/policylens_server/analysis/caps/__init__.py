"""CAPS: from a trace to a small graph of its policy, labelled in plain words."""
