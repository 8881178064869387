"""Job records, the workers that run them, and the broker that wakes the workers."""
