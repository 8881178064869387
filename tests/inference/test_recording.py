"""Streams that are recorded as traces."""

import asyncio
import errno
import queue
import threading

import numpy as np
import pytest
from footage import footage
from harness import eventually, refused
from policies import linear, write_trace

import policylens
from policylens.v1.inference_pb2 import StreamExplainRequest
from policylens.v1.inference_pb2_grpc import InferenceServiceStub
from policylens_server.inference import recording, trace_writer
from policylens_server.storage import parts
from policylens_server.storage.local import LocalFolder
from policylens_server.storage.store import Store
from policylens_server.storage.traces import STEPS, UNFINISHED, trace_collection
from policylens_server.traces import stored

STATES = np.random.default_rng(0).uniform(-1, 1, (400, 2)).round(3)


@pytest.fixture(scope="module")
def imported(client, tmp_path_factory):
    """Imports a policy whose outputs are x, -x, y and -y."""
    folder = tmp_path_factory.mktemp("policy")
    policy = linear(folder / "policy.onnx", [[1, -1, 0, 0], [0, 0, 1, -1]])
    write_trace(folder / "states.csv", STATES, ["x", "y"])

    def make(name, **settings):
        client.import_policy(policy, name, states=folder / "states.csv", **settings)
        return name

    return make


@pytest.fixture(scope="module")
def compass(imported):
    return imported("compass", action_names=["east", "west", "north", "south"])


@pytest.fixture
def steps_of(store, tmp_path):
    traces = trace_collection(Store(str(store)))

    def steps_of(name):
        traces.download_steps(traces.id(name), tmp_path / STEPS)
        return stored.load(tmp_path / STEPS)

    return steps_of


@pytest.fixture
def full(monkeypatch):
    """While this event is set, nothing can be written to the store."""
    is_full, put = threading.Event(), LocalFolder.put

    def unless_full(*arguments):
        if is_full.is_set():
            raise OSError(errno.ENOSPC, "No space left on device")
        put(*arguments)

    monkeypatch.setattr(LocalFolder, "put", unless_full)
    monkeypatch.setattr(trace_writer, "RETRY_SECONDS", 0.01)
    return is_full


def titled(client, title):
    return [trace for trace in client.list_traces() if trace.display_name == title]


def ended(client, title):
    return [trace for trace in titled(client, title) if UNFINISHED not in trace.notes]


def test_nothing_is_recorded_unasked(client, compass):
    before = client.list_traces()
    with client.stream(compass) as stream:
        stream.explain(STATES[0])
        stream.report(1, terminated=True)
    assert not stream.trace and client.list_traces() == before


def test_the_trace_has_what_the_caller_saw_and_sent(client, steps_of):
    with client.stream("pong@2", record="rally", sample=True, features=True) as stream:
        seen = []
        for n, frame in enumerate(footage()[:8]):
            seen.append(stream.explain(frame))
            stream.report(n, terminated=n == 4, truncated=n == 7, lives=[3, 2, 2, 1, 0, 3, 3, 2][n])
            if n == 2:  # a refused frame is no step, and loses no reward
                with refused("INVALID_ARGUMENT", "frame"):
                    stream.explain(np.zeros((5, 5, 3), np.uint8))
    trace = steps_of(stream.trace)
    assert client.get_trace(stream.trace).display_name == "rally"
    assert [feature.name for feature in trace.features] == [*seen[0].features, "lives"]
    assert trace.states[:, :-1].tolist() == [list(e.features.values()) for e in seen]
    assert trace.states[:, -1].tolist() == [3, 3, 2, 2, 1, 3, 3, 3]
    assert trace.actions.tolist() == [e.action for e in seen]
    assert trace.probabilities == pytest.approx(np.array([e.probabilities for e in seen]), abs=1e-5)
    assert trace.values.tolist() == [e.value for e in seen]
    assert trace.rewards.tolist() == list(range(8))
    assert trace.endings.tolist() == [0, 0, 0, 0, 1, 0, 0, 2]


def test_summarize_compare_and_diagnose_take_it(client, compass):
    with client.stream(compass, record=True, fields=["value"]) as stream:
        for n, state in enumerate(STATES):
            stream.explain(state)
            stream.report(-10 if state[0] > 0.9 else 0, terminated=n % 5 == 4)
    summary = client.summarize(stream.trace)
    assert summary.display_name == "compass@1, live" and summary.fidelity.graph > 0.75
    assert {action.name for action in summary.actions} == {"east", "west", "north", "south"}
    assert client.compare(stream.trace, stream.trace).difference == 0
    assert "x " in client.diagnose(stream.trace, failed="return < 0").findings[0].label


@pytest.mark.ci  # each import starts a child process
def test_amounts_parts_and_q_values_are_kept_as_a_file_would_have_them(client, imported, steps_of):
    def recorded(model, mask=None):
        with client.stream(model, record=True) as stream:
            for state in STATES[:30]:
                stream.explain(state, mask)
        return steps_of(stream.trace)

    x, y = STATES[:30].T
    amounts = recorded(imported("amounts", outputs="amounts"))
    assert amounts.continuous_actions == pytest.approx(np.column_stack([x, -x, y, -y]), abs=1e-6)
    assert amounts.rewards is None and amounts.values is None
    parts = recorded(imported("parts", action_parts=[2, 2]))
    names = [parts.action_table[action].name for action in parts.actions]
    assert names == [f"({int(a < 0)}, {int(b < 0)})" for a, b in zip(x, y, strict=True)]
    greedy = recorded(imported("greedy", outputs="q-values"), [True, True, False, False])
    assert greedy.values == pytest.approx(abs(x), abs=1e-6) and greedy.actions.max() == 1


def test_a_full_recording_is_stored_while_the_stream_goes_on(client, compass, monkeypatch):
    with client.stream(compass, record={"display_name": "short", "max_steps": 3}) as stream:
        for state in STATES[:6]:
            stream.explain(state)
        eventually(lambda: ended(client, "short"))
    (trace,) = titled(client, "short")
    assert (trace.name, trace.step_count) == (stream.trace, 3) and "limit of 3" in trace.notes[0]

    monkeypatch.setattr(recording, "MAX_RECORDED_CELLS", 50)  # a step has 11 numbers
    with client.stream(compass, record=True) as stream:
        for state in STATES[:6]:
            stream.explain(state)
    assert client.get_trace(stream.trace).step_count == 4


def test_a_caller_that_vanishes_loses_nothing_and_frees_its_place(address, client, compass):
    with policylens.Client(address) as other:
        streams = [other.stream(compass, record="lost") for _ in range(recording.MAX_RECORDINGS)]
        for stream in streams:
            stream.explain(STATES[0])
        with refused("RESOURCE_EXHAUSTED", "recordings at once"):
            other.stream(compass, record=True).explain(STATES[0])
    eventually(lambda: len(ended(client, "lost")) == recording.MAX_RECORDINGS)
    with client.stream(compass, record=True) as stream:
        stream.explain(STATES[0])
        with refused("INVALID_ARGUMENT", "finite"):
            stream.report(np.nan)
    assert stream.trace


def test_steps_are_stored_as_they_come(client, compass, steps_of, store, monkeypatch):
    monkeypatch.setattr(trace_writer, "PART_STEPS", 1)
    with client.stream(compass, record="open") as stream:
        for n, state in enumerate(STATES[:100]):
            stream.explain(state)
            stream.report(n, terminated=n % 30 == 29)
        (trace,) = eventually(lambda: [t for t in titled(client, "open") if t.step_count == 100])
        so_far = steps_of(trace.name)
        assert so_far.states == pytest.approx(STATES[:100])
        assert so_far.rewards.tolist() == [*range(99), 0]  # the last travels with the next frame
        assert np.flatnonzero(so_far.endings).tolist() == [29, 59, 89, 99]
        assert trace.episode_count == 4 and trace.notes[0] == so_far.notes[0] == UNFINISHED
        assert client.summarize(trace.name).display_name == "open"
    assert stream.trace == trace.name and steps_of(trace.name).rewards[-1] == 99
    assert [path.name for path in (store / trace.name).glob("*/*")] == [STEPS]


def test_parts_stay_few_and_join_up():
    rows, files, written = np.arange(3000.0)[:, None], {}, 0
    counts = np.random.default_rng(0).integers(0, 6, 1000).cumsum() + 1
    for count in counts.tolist():
        part, kept = parts.plan_part(files, count)
        latest = np.vstack([rows[part.start : count - 1], [np.nan]])  # its outcome is still to come
        files = {file: files[file] for file in kept} | {part.file: parts.to_bytes(latest)}
        written += len(latest)
        assert len(files) <= 12
    np.testing.assert_equal(parts.joined(files), np.vstack([rows[: count - 1], [np.nan]]))
    assert written < 15 * count


def test_a_retry_works_once_the_store_has_room(client, compass, full):
    requests = queue.SimpleQueue()
    replies = InferenceServiceStub(client.channel).StreamExplain(iter(requests.get, None))

    def ask(**fields):
        requests.put(StreamExplainRequest(**fields))
        return next(replies)

    full.set()
    ask(model=compass, record={}, frame={"features": {"values": STATES[0]}})
    assert "cannot write to the store" in ask(finish_recording=True).error.message
    full.clear()
    assert client.get_trace(ask(finish_recording=True).trace).step_count == 1
    requests.put(None)


def test_the_server_retries_for_a_caller_that_has_gone(client, compass, full):
    with refused("UNAVAILABLE", "keeps trying"), client.stream(compass, record="late") as stream:
        stream.explain(STATES[0])
        full.set()
        stream.explain(STATES[1])
    full.clear()
    assert eventually(lambda: ended(client, "late"))[0].step_count == 2


def test_a_deleted_recording_stays_deleted(client, compass):
    with client.stream(compass, record="unwanted") as stream:
        stream.explain(STATES[0])
        client.delete_trace(eventually(lambda: titled(client, "unwanted"))[0].name)
        stream.explain(STATES[1])
    assert not titled(client, "unwanted")


def test_asyncio_records_too(address, compass, steps_of):
    async def play():
        async with (
            policylens.AsyncClient(address) as client,
            client.stream(compass, record=True) as stream,
        ):
            for n, state in enumerate(STATES[:4]):
                await stream.explain(state)
                stream.report(np.float32(n))
                if n == 1:
                    stream.new_episode()
        return stream.trace

    trace = steps_of(asyncio.run(play()))
    assert trace.rewards.tolist() == [0, 1, 2, 3] and trace.endings.tolist() == [0, 2, 0, 2]
    assert "did not say how 1 episode" in trace.notes[0]
