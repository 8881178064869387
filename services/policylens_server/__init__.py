"""The PolicyLens services: training, inference and the summarizer."""

import os

# ONNX Runtime reads this when it is first imported.
os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
