"""The Spatial Concept Transformer and its training: torch, with no gRPC and no storage."""
