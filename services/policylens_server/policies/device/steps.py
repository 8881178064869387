"""A policy's step as one upload, one run and one download. docs/architecture.md has the reasons."""

from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np
from numpy.typing import NDArray

from policylens_server.policies.arrays import arrays_in, each_array
from policylens_server.policies.device.buffers import Parcel, Pool, row_numbers
from policylens_server.policies.device.graph import Graph
from policylens_server.policies.device.tracing import Traced
from policylens_server.policies.sessions import Advance, Arguments, Runtime, open_session

# ONNX Runtime keeps a CUDA graph for each thread, and no other may use CUDA while it captures one.
_DEVICE_THREAD = ThreadPoolExecutor(1, "device")


class DeviceStep:
    """Stands in for `advance`. Its memories are arrays of `Row`, and their values stay put."""

    def __init__(
        self, advance: Advance, start: Any, shapes: Sequence[Arguments], runtime: Runtime
    ) -> None:
        """As `compile_step`."""
        self._pool = _on_device(Pool, arrays_in(start), runtime.device)
        self.start = self._pool.start
        self._runs = [FixedRun(advance, start, one, self._pool, runtime) for one in shapes]
        for run in self._runs:  # one by one, so that other models' steps get their turns
            _on_device(run.open)

    def __call__(self, memory: NDArray[np.object_], *arguments: Any) -> tuple[Any, Any]:
        run = next(run for run in self._runs if run.fits(arguments))
        stepped: tuple[Any, Any] = _on_device(run.step, memory, arguments)
        return stepped


class FixedRun:
    """The step at one shape. With that fixed, no shape arithmetic is left for the CPU."""

    def __init__(
        self, advance: Advance, start: Any, padding: Arguments, pool: Pool, runtime: Runtime
    ) -> None:
        self._padding, self._pool, self._runtime = padding, pool, runtime
        graph, games = Graph(), len(padding[0])
        read, written = (Traced.input(graph, np.zeros(games, np.int32)) for _ in range(2))
        arguments = [Traced.input(graph, one) if _is_array(one) else one for one in padding]
        self._inputs = {one.name: one for one in (read, written, *arguments) if _is_array(one)}
        tables: list[Traced] = []

        def recall(array: NDArray[Any]) -> Traced:
            name = graph.input(["rows", array.size], array.dtype)  # the pool may grow
            tables.append(Traced(graph, name, array.reshape(1, -1)))
            return tables[-1].take(read, 0).reshape(games, *array.shape[1:])

        def to_host(array: Any) -> Any:
            if isinstance(array, Traced):
                return Traced(graph, graph.node("Identity", array.name), array)
            return array

        memory, results = advance(each_array(recall, start), *arguments)
        updates = zip(tables, arrays_in(memory), strict=True)
        self._tables = [table.name for table in tables]
        self._updated = [table.with_rows(written, rows).name for table, rows in updates]
        self._results = each_array(to_host, results)
        self._outputs = {it.name: it for it in arrays_in(self._results) if isinstance(it, Traced)}
        for name in (*self._outputs, *self._updated):
            graph.output(name)
        self.file = graph.serialize()

    def open(self) -> None:
        """Also runs it, on padding alone, which chooses its kernels and captures a CUDA graph."""
        pool, runtime = self._pool, self._runtime
        self._session = open_session(self.file, runtime)
        self._binding = self._session.io_binding()
        self._up, self._down = (Parcel(it, runtime.device) for it in (self._inputs, self._outputs))
        self._up.bind(self._binding.bind_input)
        self._down.bind(self._binding.bind_output)
        pool.bind(self._binding, self._tables, self._updated)
        games = len(self._padding[0])
        read, written = (row_numbers(rows).repeat(games) for rows in (pool.start, pool.spare))
        self._fillers = [read, written, *filter(_is_array, self._padding)]
        self._run(read, written, self._padding)
        self._bound_rows = pool.size

    def fits(self, arguments: Arguments) -> bool:
        pairs = zip(arguments, self._padding, strict=True)
        return all(len(one) <= len(room) if _is_array(one) else one == room for one, room in pairs)

    def step(self, memory: NDArray[np.object_], arguments: Arguments) -> tuple[Any, Any]:
        after = self._pool.take(len(memory))
        if self._bound_rows != self._pool.size:  # it has grown, so its tables have moved
            self.open()
        return after, self._run(row_numbers(memory), row_numbers(after), arguments)

    def _run(self, read: NDArray[Any], written: NDArray[Any], arguments: Arguments) -> Any:
        arrays = read, written, *filter(_is_array, arguments)
        for staged, array, filler in zip(self._up.staged(), arrays, self._fillers, strict=True):
            staged[: len(array)], staged[len(array) :] = array, filler[len(array) :]
        self._up.upload()
        self._session.run_with_iobinding(self._binding)
        outputs = dict(zip(self._outputs, self._down.download(), strict=True))

        def used(result: Any) -> NDArray[Any]:
            whole = outputs[result.name] if isinstance(result, Traced) else result
            return np.array(whole[: len(read)])

        return each_array(used, self._results)


def _on_device(work: Callable[..., Any], *arguments: Any) -> Any:
    return _DEVICE_THREAD.submit(work, *arguments).result()


def _is_array(value: Any) -> bool:
    return isinstance(value, np.ndarray | Traced)
