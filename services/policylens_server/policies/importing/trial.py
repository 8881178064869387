"""Tries an imported graph, and records how it must be run. It runs in a child process."""

import math
from contextlib import suppress
from typing import Any

import numpy as np
from numpy.typing import NDArray

from policylens.v1.models_pb2 import ImportedPolicy, Model
from policylens_common.constants import MAX_HISTORY
from policylens_server import npz
from policylens_server.errors import InvalidInputError, LimitError
from policylens_server.models.actions import ActionSpace
from policylens_server.models.contract import reads_frames
from policylens_server.models.graph_checks import parse_graph
from policylens_server.policies.frame_input import GREY_STACK, FrameInput
from policylens_server.policies.network import NUMBERS, Network, Port
from policylens_server.policies.pixels import frame_estimator
from policylens_server.policies.sessions import Runtime
from policylens_server.policies.shapley import AllSubsets
from policylens_server.policies.vector import VectorPolicy

MAX_ACTIONS = 1024
MAX_STATE_BYTES = 32 * 2**20  # of one stream's recurrent state, over all its subsets
PROBES = 5


def try_policy(request: bytes) -> bytes:
    """The completed Model, and its best action on each of the states that came with it."""
    given = npz.unpack(request)
    graph, model = given["graph"].tobytes(), Model.FromString(given["model"].tobytes())
    about = model.imported
    parse_graph(graph, allowed=("If", "Scan"))
    network = _open(graph, about)
    _check_ports(network, model)
    about.recurrent, about.has_value = bool(network.states), network.has_value
    if reads_frames(model):
        frame_input = FrameInput(model, network)
        model.history, shape = frame_input.history, (model.frame_height, model.frame_width, 3)
        noise = np.random.default_rng(0).integers(256, size=(PROBES, *shape), dtype=np.uint8)
        probes = frame_input.of([frame_input.reduce(noise)] * model.history)
    else:
        probes = np.resize(given["backgrounds"], (PROBES, len(about.features)))
    network = _settle_batching(graph, about, network, probes)
    _check_scores(_scores(network, probes), model)

    estimator = frame_estimator(len(model.concepts))
    if not reads_frames(model):
        estimator = VectorPolicy(model, network, given["backgrounds"], Runtime()).estimator
    about.exact = isinstance(estimator, AllSubsets)
    state_bytes = sum(part.nbytes for part in network.initial_state(1))
    if (size := estimator.subsets * estimator.backgrounds * state_bytes) > MAX_STATE_BYTES:
        raise LimitError(
            f"a stream's recurrent state would take {size:,} bytes, and the limit is "
            f"{MAX_STATE_BYTES:,}: group some features"
        )
    chosen, actions = [], ActionSpace(model)
    if not reads_frames(model):
        for values, starts in zip(given["values"], given["starts"], strict=True):
            if starts:
                state = network.initial_state(1)
            scores, _, state = network.run(values[None], state, _all_allowed(network, 1))
            chosen.append(actions.choose(scores[0])[0])
    return npz.pack({"model": model.SerializeToString(), "chosen": chosen})


def _open(graph: bytes, about: ImportedPolicy) -> Network:
    try:
        return Network(graph, about, Runtime())
    except Exception as error:  # ONNX Runtime's errors share no other base
        raise InvalidInputError(f"the model does not load: {error}") from None


def _check_ports(network: Network, model: Model) -> None:
    if network.unexplained:
        extra = network.unexplained[0]
        raise InvalidInputError(
            f"expected each input after the first to be `action_mask`, or recurrent state with an "
            f"output `next_{extra.name}`; found {extra}"
        )
    for port in (network.observation, *network.states, *filter(None, [network.mask])):
        if port.dtype not in NUMBERS or not port.shape:
            raise InvalidInputError(f"expected a batch of numbers in each input; found {port}")
    for port in (*network.states, *filter(None, [network.mask])):
        if -1 in np.delete(port.shape, network.batch_axis(port)):
            raise InvalidInputError(f"expected fixed sizes besides the batch's; found {port}")
    if not network.scores.dtype.startswith("float"):
        raise InvalidInputError(
            f"expected float scores for the actions as the first output; found {network.scores}: "
            "export the scores, not the chosen action"
        )
    check = _frame_kind if reads_frames(model) else _feature_kind
    model.imported.observation = check(network.observation, model)


def _feature_kind(port: Port, model: Model) -> str:
    names, sizes = [feature.name for feature in model.imported.features], port.shape[1:]
    if math.prod(sizes) != len(names) and sizes != (-1,):
        hint = "; a policy on frames takes concepts, not states" if len(sizes) > 2 else ""
        raise InvalidInputError(
            f"expected an input of [n, {len(names)}], since the trace has {len(names)} features "
            f"({', '.join(names[:12])}{', …' * (len(names) > 12)}); found {port}{hint}"
        )
    return "features"


def _frame_kind(port: Port, model: Model) -> str:
    frame, sizes = (model.frame_height, model.frame_width, 3), port.shape[1:]
    if model.imported.unit_pixels and not port.dtype.startswith("float"):
        raise InvalidInputError(f"expected a float input for pixels from 0 to 1; found {port}")
    if sizes == frame:
        return "frame"
    if sizes[1:] == frame and 0 < sizes[0] <= MAX_HISTORY:
        return "frames"
    if sizes == GREY_STACK:
        return "grey-stack"
    shown = ", ".join(map(str, frame))
    hint = "; a policy on feature vectors takes states, not concepts" if len(sizes) < 2 else ""
    raise InvalidInputError(
        f"expected an input of [n, {shown}], [n, history, {shown}] or [n, 4, 84, 84]; "
        f"found {port}{hint}"
    )


def _settle_batching(
    graph: bytes, about: ImportedPolicy, network: Network, probes: NDArray[Any]
) -> Network:
    """Votes need many rows, so they run together wherever that gives the same outputs."""
    fixed = max(network.observation.shape[0], 0)
    about.batch_size = fixed or 1
    alone = _open(graph, about)
    expected = _scores(alone, probes)
    if not np.array_equal(expected, _scores(alone, probes), equal_nan=True):
        raise InvalidInputError(
            "expected the same outputs for the same input; found that they differ: export the "
            "scores in evaluation mode, without sampling or dropout"
        )
    together = ImportedPolicy(batch_lifted=bool(fixed))
    with suppress(InvalidInputError):
        network = _open(graph, together)
        found = _scores(network, probes)
        if found.shape == expected.shape and np.allclose(found, expected, 1e-5, 5e-5, True):
            about.batch_size, about.batch_lifted = 0, together.batch_lifted
            return network
    about.notes.append(
        f"The file runs rightly only {about.batch_size} at a time, which makes votes slow. Export "
        "it with a dynamic batch axis to speed them up."
    )
    return alone


def _scores(network: Network, probes: NDArray[Any]) -> NDArray[Any]:
    """After two steps, so that recurrent state counts."""
    state, allowed = network.initial_state(len(probes)), _all_allowed(network, len(probes))
    try:
        state = network.run(probes[::-1], state, allowed).state
        return network.run(probes, state, allowed).scores
    except ValueError:  # the outputs cannot be cut into rows
        raise InvalidInputError(
            f"expected a row in each output for each row of the input; found {network.scores}"
        ) from None


def _all_allowed(network: Network, rows: int) -> NDArray[np.bool_] | None:
    return np.ones((rows, network.mask.shape[-1]), np.bool_) if network.mask else None


def _check_scores(scores: NDArray[Any], model: Model) -> None:
    about, count = model.imported, scores.shape[1]
    if reads_frames(model) and count != len(model.actions):
        raise InvalidInputError(
            f"expected {len(model.actions)} scores, for the actions of {model.environment.id} "
            f"({', '.join(model.actions)}); found {count}"
        )
    if count > MAX_ACTIONS:
        raise LimitError(f"the first output has {count:,} scores; the limit is {MAX_ACTIONS:,}")
    if about.outputs != "amounts" and count < 2:
        raise InvalidInputError(
            "expected a score for each of two or more actions; found 1: for a continuous action, "
            "import it with outputs `amounts`"
        )
    parts = about.action_parts
    if parts and (sum(parts) != count or min(parts) < 2 or about.outputs == "amounts"):
        raise InvalidInputError(
            f"expected action parts of two or more choices, {count} in all; found {list(parts)}"
        )
    if not (scores < np.inf).all():
        raise InvalidInputError("expected finite scores; found NaN or infinity")
    if not reads_frames(model):
        model.actions[:] = [""] * count
        model.actions[:] = [
            f"part {number} choice {output - part.start}" if parts else f"action {output}"
            for number, part in enumerate(ActionSpace(model).parts)
            for output in part
        ]
    sums = np.add.reduceat(scores, [part.start for part in ActionSpace(model).parts], axis=1)
    like_odds = (scores >= 0).all() and np.allclose(sums, 1, atol=1e-2)
    if about.outputs == "probabilities" and not like_odds:
        raise InvalidInputError(
            f"expected probabilities, which add up to 1; found {scores[0, :8].round(3).tolist()}"
        )
    if about.outputs == "logits" and like_odds:
        about.notes.append(
            "Its outputs add up to 1. If they are probabilities, import them as such."
        )
