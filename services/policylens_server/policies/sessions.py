"""ONNX Runtime sessions, on CUDA or the CPU."""

import logging
import sys
from collections.abc import Callable, Mapping, Sequence
from contextlib import redirect_stdout
from dataclasses import dataclass
from typing import Any

import numpy as np
import onnxruntime
from numpy.typing import NDArray

from policylens_server.errors import PreconditionError
from policylens_server.policies.arrays import is_traced, zeros_view

log = logging.getLogger(__name__)
CPU, CUDA = "CPUExecutionProvider", "CUDAExecutionProvider"
CPU_BATCH = 32  # beyond it, tensors leave the cache
FIXED_BATCHES = (1, 8, 64, 256)
Arrays = Sequence[NDArray[Any]]
# The part of a step that a GPU can run: from a memory and arguments to the next memory and
# results. The memories and the results are nested tuples of arrays, whose first axis is games.
Advance = Callable[..., tuple[Any, Any]]
Arguments = Sequence[Any]


@dataclass(frozen=True)
class Runtime:
    """Where and how steps run. The rest of a policy's work is always on the CPU."""

    device: str = "cpu"
    threads: int = 1  # ONNX Runtime's own default follows the host, not the container
    fixed_sizes: bool = False  # steps are traced, as a GPU needs
    cuda_graphs: bool = False
    strict: bool = False  # on CUDA, refuse a graph of which any operator would run on the CPU

    @property
    def on_cpu(self) -> "Runtime":
        return Runtime(threads=self.threads)


def batch_sizes(largest: int) -> list[int]:
    """To which a GPU's batches are padded."""
    return [*(size for size in FIXED_BATCHES if size < largest), largest]


def choose_runtime(device: str, threads: int, cuda_graphs: bool = False) -> Runtime:
    """Refuses `cuda` unless a session really gets the provider."""
    if device != "cpu" and _cuda_works():
        return Runtime("cuda", threads, fixed_sizes=True, cuda_graphs=cuda_graphs)
    if device == "cuda":
        raise PreconditionError(
            "device cuda was asked for, but ONNX Runtime's CUDA provider does not work here: it "
            'needs a GPU, a driver for CUDA 13 and pip install "policylens[gpu]" in place of [cpu]'
        )
    return Runtime("cpu", threads)


def open_session(graph: bytes, runtime: Runtime) -> onnxruntime.InferenceSession:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = runtime.threads
    options.log_severity_level = 3
    providers: list[Any] = [CPU]
    if runtime.device == "cuda":
        # TF32 keeps ten bits of a number, which would break agreement with the CPU.
        providers = [(CUDA, {"use_tf32": 0, "enable_cuda_graph": int(runtime.cuda_graphs)})]
        options.add_session_config_entry("session.disable_cpu_ep_fallback", f"{runtime.strict:d}")
    session = onnxruntime.InferenceSession(graph, options, providers)
    session.disable_fallback()  # or a run that fails would move it to the CPU for good
    if runtime.device == "cuda" and CUDA not in session.get_providers():
        raise PreconditionError("ONNX Runtime fell back to the CPU")  # which it does in silence
    return session


class Session:
    """Runs a graph on the CPU. On traced arrays, it makes the graph a part of theirs."""

    def __init__(self, graph: bytes, runtime: Runtime, rows_each: int = 1) -> None:
        """Each member of a batch has `rows_each` rows of the inputs."""
        self.session, self._rows_each = open_session(graph, runtime.on_cpu), rows_each
        self._graph = graph if runtime.fixed_sizes else None
        self.inputs = [entry.name for entry in self.session.get_inputs()]
        self.outputs = [entry.name for entry in self.session.get_outputs()]

    def run(self, *inputs: NDArray[Any]) -> Arrays:
        """Takes the inputs, and gives the outputs, in their order."""
        return self.run_named(self.outputs, dict(zip(self.inputs, inputs, strict=True)))

    def run_named(self, outputs: Sequence[str], inputs: Mapping[str, NDArray[Any]]) -> Arrays:
        if self._graph and any(map(is_traced, inputs.values())):
            from policylens_server.policies.device.tracing import inline  # slow to import

            return inline(self._graph, outputs, inputs, self._likes(outputs, inputs))
        arrays: Arrays = self.session.run(outputs, inputs)
        return arrays

    def _likes(self, outputs: Sequence[str], inputs: Mapping[str, NDArray[Any]]) -> Arrays:
        """Zeros in the outputs' shapes. Two small batches show how those grow with the batch."""
        batch_axes = {
            entry.name: [isinstance(size, int) for size in entry.shape].index(False)
            for entry in self.session.get_inputs()
        }

        def run_on_zeros(members: int) -> Arrays:
            zeros = {}
            for name, one in inputs.items():
                shape = list(one.shape)
                shape[batch_axes[name]] = members * self._rows_each
                zeros[name] = np.zeros(shape, one.dtype)
            return self.run_named(outputs, zeros)

        more = len(inputs[self.inputs[0]]) // self._rows_each - 2
        likes = []
        for two, three in zip(run_on_zeros(2), run_on_zeros(3), strict=True):
            shape = [a + more * (b - a) for a, b in zip(two.shape, three.shape, strict=True)]
            likes.append(zeros_view(shape, two.dtype))
        return likes


def run_probe(runtime: Runtime) -> Arrays:
    """A convolution needs cuDNN, and a product cuBLAS. Neither is loaded until it first runs."""
    import onnx.parser  # slow to import

    probe = onnx.parser.parse_model(
        '<ir_version: 9, opset_import: ["": 20]>'
        "probe (float[1, 1, 3, 3] x, float[1, 1, 2, 2] w) => (float[1, 1, 2, 2] y)"
        "{ c = Conv(x, w) y = MatMul(c, w) }"
    )
    ones = {name: np.ones((1, 1, n, n), np.float32) for name, n in (("x", 3), ("w", 2))}
    outputs: Arrays = open_session(probe.SerializeToString(), runtime).run(None, ones)
    return outputs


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
