"""What both peers serve: the exported file in ONNX Runtime, with PolicyLens's settings."""

import os
import sys

os.environ["ORT_DISABLE_TELEMETRY"] = "1"
import numpy as np
import onnxruntime

PATH, PORT = sys.argv[1], int(sys.argv[2])
BATCH = 8  # larger ones are no quicker for each frame
_options = onnxruntime.SessionOptions()
_options.intra_op_num_threads = 1
SESSION = onnxruntime.InferenceSession(PATH, _options, ["CPUExecutionProvider"])
OUTPUTS = [output.name for output in SESSION.get_outputs()]


def run(frames):
    """Each output, as rows."""
    batches = [frames[start : start + BATCH] for start in range(0, len(frames), BATCH)]
    outputs = zip(*(SESSION.run(OUTPUTS, {"frames": batch}) for batch in batches), strict=True)
    return {
        name: np.concatenate(parts).reshape(len(frames), -1)
        for name, parts in zip(OUTPUTS, outputs, strict=True)
    }
