"""What is made of a decision: objects, features, sentences and measures. It runs no model."""
