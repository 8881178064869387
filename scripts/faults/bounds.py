"""Policies that are large enough to exhaust a server, and callers that leave."""

import time
from pathlib import Path

import numpy as np
import onnx
import onnx.parser
from rig import Rig, Server, refused

import policylens

HEADER = '<ir_version: 9, opset_import: ["": 20]> policy '


def recurrent_games(rig: Rig) -> str:
    text = """(float[n,10] x, float[n,512] h) => (float[n,2] y, float[n,512] next_h) {
        step = MatMul(x, w) next_h = Add(h, step) y = MatMul(next_h, v)}"""
    server = _serving(rig, text, 10, w=(10, 512), v=(512, 2))
    with server.client.stream_many("large", 32) as games:
        for _ in range(2):
            assert not games.explain(np.ones((32, 10))).errors
    with refused("RESOURCE_EXHAUSTED"), server.client.stream_many("large", 64) as games:
        games.explain(np.ones((64, 10)))
    peak = _peak_mib(server)
    assert peak < 1500, peak
    return f"32 games took {peak:,} MiB, and 64 were refused"


def widest_policy(rig: Rig) -> str:
    text = "(float[n,1999] x) => (float[n,1024] y) {y = MatMul(x, w)}"
    server, state = _serving(rig, text, 1999, w=(1999, 1024)), np.ones(1999)
    explanation = server.client.explain("large", state)
    total = explanation.bias + explanation.concept_votes.sum(0)
    assert np.allclose(total, explanation.logits, atol=1e-2)
    peak = _peak_mib(server)
    assert peak < 1000, peak

    with policylens.Client(server.client.address, timeout=0.5, tls=False) as hasty:
        with refused("DEADLINE_EXCEEDED"):
            hasty.explain("large", state)
        left = time.monotonic()
    server.client.explain("large", state, fields=["action"])
    return f"it took {peak:,} MiB; a call waited {time.monotonic() - left:.2f} s for one that left"


def _serving(rig: Rig, text: str, features: int, **shapes: tuple[int, int]) -> Server:
    """A server with the policy `large`, which has random weights of those shapes."""
    model, rng = onnx.parser.parse_model(HEADER + text), np.random.default_rng(0)
    for name, shape in shapes.items():
        weights = rng.standard_normal(shape, np.float32)
        model.graph.initializer.append(onnx.numpy_helper.from_array(weights, name))
    onnx.save(model, path := rig.folder / "large.onnx")
    server = rig.serve("inference")
    states = rng.normal(size=(40, features))
    server.client.import_policy(path, "large", states=states, outputs="logits")
    return server


def _peak_mib(server: Server) -> int:
    status = Path(f"/proc/{server.pid}/status").read_text()
    return int(status.partition("VmHWM:")[2].split()[0]) // 1024
