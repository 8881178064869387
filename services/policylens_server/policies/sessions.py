"""ONNX Runtime sessions, on CUDA or the CPU."""

import logging
import sys
import threading
from collections.abc import Mapping, Sequence
from contextlib import redirect_stdout
from dataclasses import dataclass
from typing import Any

import numpy as np
import onnxruntime
from numpy.typing import NDArray

from policylens_server.errors import PreconditionError

log = logging.getLogger(__name__)
CPU, CUDA = "CPUExecutionProvider", "CUDAExecutionProvider"
CPU_BATCH = 32  # beyond it, tensors leave the cache
FIXED_BATCHES = (1, 8, 64, 256)
Arrays = Sequence[NDArray[Any]]


@dataclass(frozen=True)
class Runtime:
    """Where and how graphs run."""

    device: str = "cpu"
    threads: int = 1  # ONNX Runtime's own default follows the host, not the container
    fixed_sizes: bool = False  # see FixedSessions
    strict: bool = False  # on CUDA, refuse a graph of which any operator would run on the CPU

    def open(
        self, graph: bytes, sizes: Sequence[int], axes: Mapping[str, int] | None = None
    ) -> "Session | FixedSessions":
        """If sizes are fixed, the first axis takes each of `sizes`, and the named `axes` theirs."""
        if self.fixed_sizes:
            return FixedSessions(graph, self, sizes, axes or {})
        return Session(graph, self)


def choose_runtime(device: str, threads: int) -> Runtime:
    """Refuses `cuda` unless a session really gets the provider."""
    if device != "cpu" and _cuda_works():
        return Runtime("cuda", threads, fixed_sizes=True)
    if device == "cuda":
        raise PreconditionError(
            "device cuda was asked for, but ONNX Runtime's CUDA provider does not work here: it "
            'needs a GPU, a driver for CUDA 13 and pip install "policylens[gpu]" in place of [cpu]'
        )
    return Runtime("cpu", threads)


class Session:
    """Takes a graph's inputs, and gives its outputs, in their order."""

    def __init__(self, graph: bytes, runtime: Runtime) -> None:
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = runtime.threads
        options.log_severity_level = 3
        providers: list[Any] = [CPU]
        if runtime.device == "cuda":
            # TF32 keeps ten bits of a number, which would break agreement with the CPU.
            providers = [(CUDA, {"use_tf32": 0})]
            options.add_session_config_entry(
                "session.disable_cpu_ep_fallback", f"{runtime.strict:d}"
            )
        self.session = onnxruntime.InferenceSession(graph, options, providers)
        self.session.disable_fallback()  # or a run that fails would move it to the CPU for good
        if runtime.device == "cuda" and CUDA not in self.session.get_providers():
            raise PreconditionError("ONNX Runtime fell back to the CPU")  # which it does in silence
        self.inputs = [entry.name for entry in self.session.get_inputs()]
        self.outputs = [entry.name for entry in self.session.get_outputs()]

    def run(self, *inputs: NDArray[Any]) -> Arrays:
        outputs: Arrays = self.session.run(
            self.outputs, dict(zip(self.inputs, inputs, strict=True))
        )
        return outputs


class FixedSessions:
    """For a GPU: a session for each of a few sizes, to which inputs are padded.

    With its shapes fixed, a graph has no shape arithmetic left for the CPU, and its buffers and
    kernels are chosen once, at the start.
    """

    def __init__(
        self, graph: bytes, runtime: Runtime, sizes: Sequence[int], axes: Mapping[str, int]
    ) -> None:
        self._sessions = [_BoundSession(graph, runtime, size, axes) for size in sorted(sizes)]
        self._lock = threading.Lock()  # the buffers hold one batch at a time

    def run(self, *inputs: NDArray[Any]) -> Arrays:
        largest, pieces = self._sessions[-1].size, []
        with self._lock:
            for start in range(0, len(inputs[0]), largest):
                piece = [array[start : start + largest] for array in inputs]
                session = next(one for one in self._sessions if one.size >= len(piece[0]))
                pieces.append(session.run(*piece))
        return [np.concatenate(parts) for parts in zip(*pieces, strict=True)]


class _BoundSession(Session):
    def __init__(self, graph: bytes, runtime: Runtime, size: int, axes: Mapping[str, int]) -> None:
        import onnx  # slow to import

        fixed, self.size, self._staged = onnx.load_from_string(graph), size, []
        fixed.graph.ClearField("value_info")
        for entry in fixed.graph.input:
            tensor = entry.type.tensor_type
            tensor.shape.dim[0].dim_value = size
            for dim in tensor.shape.dim[1:]:
                dim.dim_value = dim.dim_value or axes[dim.dim_param]
            kind = onnx.helper.tensor_dtype_to_np_dtype(tensor.elem_type)
            self._staged.append(np.zeros([dim.dim_value for dim in tensor.shape.dim], kind))
        super().__init__(fixed.SerializeToString(), runtime)
        self._binding = self.session.io_binding()
        self._buffers = [
            onnxruntime.OrtValue.ortvalue_from_numpy(array, runtime.device)
            for array in self._staged
        ]
        for name, buffer in zip(self.inputs, self._buffers, strict=True):
            self._binding.bind_ortvalue_input(name, buffer)
        for name in self.outputs:
            self._binding.bind_output(name, runtime.device)
        self.run(*self._staged)

    def run(self, *inputs: NDArray[Any]) -> Arrays:
        used = len(inputs[0])
        for array, staged, buffer in zip(inputs, self._staged, self._buffers, strict=True):
            staged[:used] = array
            buffer.update_inplace(staged)
        self.session.run_with_iobinding(self._binding)
        outputs = self._binding.copy_outputs_to_cpu()
        return [output[: len(output) * used // self.size] for output in outputs]


def run_probe(runtime: Runtime) -> Arrays:
    """A convolution needs cuDNN, and a product cuBLAS. Neither is loaded until it first runs."""
    import onnx.parser  # slow to import

    probe = onnx.parser.parse_model(
        '<ir_version: 9, opset_import: ["": 20]>'
        "probe (float[1, 1, 3, 3] x, float[1, 1, 2, 2] w) => (float[1, 1, 2, 2] y)"
        "{ c = Conv(x, w) y = MatMul(c, w) }"
    )
    ones = (np.ones((1, 1, side, side), np.float32) for side in (3, 2))
    return Session(probe.SerializeToString(), runtime).run(*ones)


def _cuda_works() -> bool:
    if CUDA not in onnxruntime.get_available_providers():
        return False
    try:
        with redirect_stdout(sys.stderr):  # it prints what it lacks, and stdout is for results
            onnxruntime.preload_dlls()  # the loader does not look where pip puts CUDA
        run_probe(Runtime("cuda", strict=True))
    except Exception as error:  # ONNX Runtime's errors share no other base
        log.warning("CUDA does not work here: %s", error)
        return False
    return True
