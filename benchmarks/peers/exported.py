"""What both peers serve: the exported file in ONNX Runtime, with PolicyLens's settings."""

import os
import sys

os.environ["ORT_DISABLE_TELEMETRY"] = "1"
import onnxruntime

PATH, (BATCH, WAIT_MICROSECONDS, PORT) = sys.argv[1], map(int, sys.argv[2:])
_options = onnxruntime.SessionOptions()
_options.intra_op_num_threads = 1
SESSION = onnxruntime.InferenceSession(PATH, _options, ["CPUExecutionProvider"])
OUTPUTS = [output.name for output in SESSION.get_outputs()]


def run(frames):
    """Each output, as rows."""
    outputs = SESSION.run(OUTPUTS, {"frames": frames})
    return {
        name: rows.reshape(len(frames), -1) for name, rows in zip(OUTPUTS, outputs, strict=True)
    }
