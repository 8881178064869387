"""The inference service: explained actions, on ONNX Runtime."""
