"""Traced NumPy gives what NumPy gives."""

import numpy as np
import onnxruntime
import pytest

from policylens_server.policies.device.graph import Graph
from policylens_server.policies.device.tracing import Traced

RNG = np.random.default_rng(0)
X, FLAGS = RNG.normal(size=(3, 4, 5)).astype(np.float32), np.array([True, False, True])


def traced(function, *arrays):
    graph = Graph()
    inputs = [Traced.input(graph, array) for array in arrays]
    result = function(*inputs)
    graph.output(name := graph.node("Identity", result.name))
    feed = {one.name: array for one, array in zip(inputs, arrays, strict=True)}
    (values,) = onnxruntime.InferenceSession(graph.serialize()).run([name], feed)
    assert (result.shape, result.dtype) == (values.shape, values.dtype)
    return values


@pytest.mark.parametrize(
    "function",
    [
        lambda x, f: x[1:, None, -1],
        lambda x, f: x[:, :, 2:9],
        lambda x, f: x.take(np.array([[3, 0], [1, 1]]), 1),
        lambda x, f: x.repeat(2, 1),
        lambda x, f: np.moveaxis(x, 0, 2),
        lambda x, f: np.stack([x, 1 - x], -3),
        lambda x, f: np.concatenate([x, np.ones((3, 1, 5))], 1),
        lambda x, f: np.where(f[:, None, None], 0, x),
        lambda x, f: np.isnan(np.where(f, np.nan, x[:, 0, 0])),
        lambda x, f: x.mean((0, 2), np.float64),
        lambda x, f: np.sqrt(x.var(1, ddof=1)),
        lambda x, f: np.full(4, 0.25) @ x,
        lambda x, f: np.subtract(x, x[0], dtype=np.float64),
        lambda x, f: np.rint(9 * x * x).astype(np.uint8) / np.float32(255),
    ],
)
def test_values_shapes_and_types_are_numpys(function):
    np.testing.assert_allclose(traced(function, X, FLAGS), function(X, FLAGS), 1e-5, strict=True)


def test_an_assignment_changes_no_copy_and_drops_what_is_past_the_last_row():
    def assign(x, rows, columns, values):
        changed = x.copy()
        changed[rows, columns] = values
        return np.stack([x, changed])

    rows, columns = np.array([2, 3, 3]), np.array([1, 0, 0])
    before, after = traced(assign, X, rows, columns, np.ones((3, 5), np.float32))
    assert (before == X).all() and (after[2, 1] == 1).all() and (after != X).sum() == 5


@pytest.mark.parametrize("function", [bool, np.asarray, np.sort, np.exp])
def test_what_cannot_be_traced_is_refused(function):
    with pytest.raises(TypeError):
        function(Traced.input(Graph(), X))
