"""The store, and the collections of resources in it."""
