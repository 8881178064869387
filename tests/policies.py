"""Small ONNX policies whose votes can be worked out by hand."""

import csv

import numpy as np
import onnx
import onnx.parser

HEADER = '<ir_version: 9, opset_import: ["": 20]> policy '


def write_policy(path, text, **weights):
    """`text` is ONNX's own syntax, from the inputs on."""
    model = onnx.parser.parse_model(HEADER + text)
    for name, value in weights.items():
        array = np.asarray(value)
        array = array.astype(np.float32) if array.dtype.kind == "f" else array
        model.graph.initializer.append(onnx.numpy_helper.from_array(array, name))
    onnx.save(model, path)
    return path


def linear(path, weights, batch="n"):
    features, actions = np.shape(weights)
    text = f"""(float[{batch},{features}] x) => (float[{batch},{actions}] logits) {{
        logits = MatMul(x, w)}}"""
    return write_policy(path, text, w=np.array(weights, float))


def network(path, features, actions, seed=0, blind=()):
    """A random two-layer one, with a critic. It ignores the features in `blind`."""
    rng = np.random.default_rng(seed)
    first = rng.normal(size=(features, 16)) / features**0.5
    first[list(blind)] = 0
    text = f"""(float[n,{features}] x) => (float[n,{actions}] logits, float[n,1] value) {{
        a = MatMul(x, w1) h = Tanh(a) logits = MatMul(h, w2) value = MatMul(h, w3)}}"""
    last = {"w2": rng.normal(size=(16, actions)), "w3": rng.normal(size=(16, 1))}
    return write_policy(path, text, w1=first, **last)


def write_trace(path, states, names=None, actions=None, length=None):
    """A CSV, with episodes of `length` steps."""
    names = names or [f"f{index}" for index in range(len(states[0]))]
    with path.open("w", newline="") as file:
        writer = csv.writer(file)
        writer.writerow(["episode", *names, "action"])
        for row, state in enumerate(states):
            action = 0 if actions is None else actions[row]
            writer.writerow([row // (length or len(states)), *state, action])
    return path


def ball_watcher(path, recurrent=False):
    """A Pong policy that reads only the red of the middle of the court, where no paddle goes.

    With `recurrent`, it adds up what it has seen there.
    """
    ports = (", float[n,1] memory", ", float[n,1] next_memory") if recurrent else ("", "")
    total = (
        "next_memory = Add(memory, now) y = Mul(next_memory, w)" if recurrent else "y = Mul(now, w)"
    )
    text = f"""(uint8[n,210,160,3] frames{ports[0]}) => (float[n,6] y{ports[1]}) {{
        court = Slice(frames, starts, ends, axes) red = Cast<to=1>(court) ball = Sub(red, field)
        sum = ReduceSum<keepdims=0>(ball, axes) now = Unsqueeze(sum, one) {total}}}"""
    window = {"starts": [40, 30, 0], "ends": [190, 130, 1], "axes": [1, 2, 3], "one": [1]}
    return write_policy(path, text, field=144.0, w=np.array([0, 0, 1, -1, 0, 0]) / 736, **window)
