"""ONNX Runtime sessions, on CUDA or the CPU."""

import logging

import onnxruntime

from policylens_server.errors import PreconditionError

log = logging.getLogger(__name__)
CPU, CUDA = "CPUExecutionProvider", "CUDAExecutionProvider"
Session = onnxruntime.InferenceSession


def choose_device(wanted: str) -> str:
    """`cpu` or `cuda`. Refuses `cuda` unless a session really gets the provider."""
    if wanted != "cpu" and _cuda_works():
        return "cuda"
    if wanted == "cuda":
        raise PreconditionError(
            "device cuda was asked for, but ONNX Runtime's CUDA provider does not work here: it "
            'needs a GPU, CUDA 13, cuDNN 9 and pip install "policylens[gpu]" in place of [cpu]'
        )
    return "cpu"


def open_session(graph: bytes, device: str, threads: int = 1) -> Session:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads  # the default follows the host, not the container
    options.log_severity_level = 3
    # TF32 keeps ten bits of a number, which would break agreement with the CPU.
    providers = [(CUDA, {"use_tf32": 0}), CPU] if device == "cuda" else [CPU]
    session = Session(graph, options, providers)
    if device == "cuda" and CUDA not in session.get_providers():  # it falls back without raising
        raise PreconditionError("ONNX Runtime could not start its CUDA provider")
    return session


def _cuda_works() -> bool:
    if CUDA not in onnxruntime.get_available_providers():
        return False
    import onnx.parser  # slow to import

    probe = (
        '<ir_version: 9, opset_import: ["": 20]> probe (float[1] x) => (float[1] y) {y = Neg(x)}'
    )
    try:
        open_session(onnx.parser.parse_model(probe).SerializeToString(), "cuda")
    except Exception as error:  # ONNX Runtime's errors share no other base
        log.warning("CUDA does not work here: %s", error)
        return False
    return True
