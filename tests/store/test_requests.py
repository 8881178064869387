"""What a request_id promises, and deletes that race with other calls."""

from pathlib import Path

import pytest
from harness import refused, serving

import policylens
from policylens.v1 import summarizer_pb2 as api
from policylens.v1.summarizer_pb2_grpc import SummarizerServiceStub
from policylens_server.rpc.access import Access

SPEC = b"groups: [{name: x, predicates: [{text: low, when: x < %d}]}]"


def test_a_delete_leaves_an_upload_that_overtakes_it_whole(client, trace, just_before):
    name = client.upload_trace(trace(), request_id="raced").name
    again = just_before(
        "delete_folder", name, lambda: client.upload_trace(trace(), request_id="raced")
    )
    client.delete_trace(name)
    assert again[0].name != name
    assert client.summarize(again[0].name).step_count == 20


def test_a_delete_leaves_a_new_spec_of_the_same_name_whole(client, just_before):
    def store():
        return client.store_predicates(SPEC % 2, "reused", request_id="second")

    client.store_predicates(SPEC % 1, "reused")
    again = just_before("delete_folder", "reused", store)
    client.delete_predicates("reused")
    assert store() == again[0]  # a retry reads its file


def test_a_retry_that_a_delete_overtakes_does_not_bring_the_name_back(client, trace, just_before):
    name = client.upload_trace(trace(), request_id="late").name
    deleted = just_before("get", name, lambda: client.delete_trace(name))
    again = client.upload_trace(trace(), request_id="late")
    assert deleted and client.get_trace(again.name) == again
    assert name not in [found.name for found in client.list_traces()]


def test_a_read_that_a_delete_overtakes_is_not_data_loss(client, trace, just_before):
    name = client.upload_trace(trace()).name
    just_before("read", "steps.npz", lambda: client.delete_trace(name))
    with refused("NOT_FOUND", "no trace"):
        client.suggest_predicates(name)


def test_an_id_is_refused_for_another_request(client, trace):
    stored = client.upload_trace(trace(), request_id="used")
    job = client.start_summary(trace(), request_id="used").name
    client.store_predicates(SPEC % 1, "one", request_id="used")
    for other in (
        lambda: client.upload_trace(trace(30), request_id="used"),
        lambda: client.start_summary(trace(30), request_id="used"),
        lambda: client.start_summary(stored, nodes=1, request_id="used"),
        lambda: client.store_predicates(SPEC % 2, "one", request_id="used"),
        lambda: client.store_predicates(SPEC % 1, "two", request_id="used"),
    ):
        with refused("ALREADY_EXISTS", "request_id was already used"):
            other()
    assert client.start_summary(trace(), request_id="used").name == job  # uploaded afresh
    client.wait(job)


def test_a_deleted_job_frees_its_id_and_its_summary_stays_its_own(client, store, trace):
    job = client.start_summary(trace(), request_id="freed").name
    old = client.wait(job)
    client.delete_job(job)
    assert not (store / job).exists()
    assert client.summarize(trace(30), request_id="freed").step_count == 30
    assert client.get_summary(old).step_count == 20


def test_an_id_belongs_to_its_key_wherever_that_is_in_the_list(tmp_path, trace):
    keys = ["a" * 16, "b" * 16]
    entries = [f"{key}:summarize" for key in keys]
    with serving("summarizer", store=tmp_path / "store", api_keys=" ".join(entries)) as server:
        for key, steps in zip(keys, (20, 30), strict=True):
            with policylens.Client(server.address, api_key=key) as client:
                assert client.upload_trace(trace(steps), request_id="shared").step_count == steps
    first, second = (Access(" ".join(order)) for order in (entries, entries[::-1]))
    bearer = f"Bearer {keys[0]}"
    assert first.identify(bearer).identity == second.identify(bearer).identity


@pytest.mark.parametrize(("traces", "columns"), [(5, 20), (1, 100)])
def test_every_page_fits_a_default_client(tmp_path, client, traces, columns):
    path = Path(tmp_path, "wordy.csv")
    rows = [",".join([f"{'w' * 190}{i}"] * columns) + ",0\n" for i in range(250)]
    path.write_text(",".join(f"c{i}" for i in range(columns)) + ",action\n" + "".join(rows))
    stored = [client.upload_trace(path) for _ in range(traces)]
    assert sum(found.ByteSize() for found in stored) > 4 * 2**20
    stub, request, listed = SummarizerServiceStub(client.channel), api.ListTracesRequest(), []
    while request.page_token or not listed:
        reply = stub.ListTraces(request)
        assert reply.ByteSize() < 4 * 2**20
        listed += [found.name for found in reply.traces]
        request.page_token = reply.next_page_token
    for found in stored:
        assert listed.count(found.name) == 1
        client.delete_trace(found.name)
