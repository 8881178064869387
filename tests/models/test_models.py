"""The registry, and the checks on an uploaded model."""

import json
from concurrent.futures import ThreadPoolExecutor
from unittest.mock import Mock

import numpy as np
import onnx
import pytest
from footage import BUNDLE, NEWEST, footage
from harness import refused
from policies import linear

from policylens.v1 import models_pb2 as api
from policylens.v1.models_pb2_grpc import ModelServiceStub
from policylens_server.errors import AlreadyExistsError
from policylens_server.models.registry import ModelRegistry
from policylens_server.storage.store import Store

GRAPH = BUNDLE.read("pong@2", "model.onnx")


def test_a_downloaded_model_uploads_and_decides_the_same(client, tmp_path):
    (tmp_path / "model.onnx").write_bytes(client.download_model("pong"))
    for _ in range(2):
        model = client.upload_model(tmp_path / "model.onnx", "copy", request_id="once")
        assert (model.name, model.version, model.bundled) == ("models/copy", 1, False)
    assert (
        client.explain("copy", footage()[:2], first=True).votes
        == client.explain("pong", footage()[:2], first=True).votes
    ).all()
    with refused("FAILED_PRECONDITION", "no weights"):
        client.train(base_model="copy")


def with_metadata(**changes):
    graph = onnx.load_from_string(GRAPH)
    entry = graph.metadata_props[0]
    entry.value = json.dumps(json.loads(entry.value) | changes)
    return graph.SerializeToString()


def with_weights_elsewhere():
    graph = onnx.load_from_string(GRAPH)
    onnx.external_data_helper.set_external_data(graph.graph.initializer[0], "weights.bin")
    return graph.SerializeToString()


def with_changed(output, operator, operand):
    graph = onnx.load_from_string(GRAPH)
    for node in graph.graph.node:
        for names in (node.input, node.output):
            names[:] = ["honest" if name == output else name for name in names]
    graph.graph.initializer.append(onnx.numpy_helper.from_array(np.float32(operand), "secret"))
    graph.graph.node.append(onnx.helper.make_node(operator, ["honest", "secret"], [output]))
    return graph.SerializeToString()


@pytest.mark.parametrize(
    ("make", "cause"),
    [
        (lambda: GRAPH[:5000], "not an ONNX model"),
        (lambda: with_metadata(keep=5), "do not fit its metadata"),
        (lambda: with_metadata(anchor="Puck"), "wrong in its anchor"),
        (with_weights_elsewhere, "refers to other files"),
        (lambda: with_changed("logits", "Add", range(6)), "not its bias plus its votes"),
        (lambda: with_changed("concept_votes", "Mul", [-1]), "plus its concept_votes"),
    ],
)
def test_an_unsound_model_is_refused(client, tmp_path, make, cause):
    (tmp_path / "model.onnx").write_bytes(make())
    with refused("INVALID_ARGUMENT", cause):
        client.upload_model(tmp_path / "model.onnx", "unsound")
    with refused("NOT_FOUND", "unsound"):
        client.get_model("unsound")


def test_an_upload_that_breaks_off_leaves_nothing(client, store):
    before = set(store.rglob("*"))
    part = api.UploadModelRequest(model_id="part", size_bytes=len(GRAPH) + 1, chunk=GRAPH)
    with refused("INVALID_ARGUMENT", "bytes arrived"):
        ModelServiceStub(client.channel).UploadModel(iter([part]))
    assert set(store.rglob("*")) == before


def test_a_bundled_model_stays(client):
    with refused("FAILED_PRECONDITION", "bundled"):
        client.delete_model("pong")


def test_a_bundled_name_is_kept_for_its_game(client, tmp_path):
    (upload := tmp_path / "model.onnx").write_bytes(GRAPH)
    policy = linear(tmp_path / "lander.onnx", [[1, 0], [0, 1]])
    (unread := tmp_path / "states.csv").write_text("the name is refused before this is read")
    for register in (
        lambda: client.import_policy(policy, "enduro", states=unread),
        lambda: client.import_policy(policy, "enduro", concepts="pong"),
        lambda: client.upload_model(upload, "enduro"),
        lambda: client.train("pong", name="enduro"),
    ):
        with refused("ALREADY_EXISTS", "bundled agent for ALE/Enduro-v5.*pick another name"):
            register()
    assert client.get_model("enduro").bundled


def test_a_store_that_has_used_a_bundled_name_keeps_its_model(tmp_path):
    models = ModelRegistry(Store(tmp_path), Mock())
    models.check_name("pong", "ALE/Pong-v5")
    lander = models.register("pong", api.Model(), {"model.onnx": b"lander"})
    assert models.load("pong", "model.onnx") == (lander, [b"lander"])
    models.check_name("pong", "")
    with pytest.raises(AlreadyExistsError):
        models.check_name("pong", "ALE/Enduro-v5")


def test_racing_jobs_get_a_version_each_and_a_repeated_job_gets_one(tmp_path):
    models = ModelRegistry(Store(tmp_path), Mock())

    def register(job):
        return models.register("pong", api.Model(request_id=f"{job}"), {"model.onnx": b""}).version

    with ThreadPoolExecutor(8) as pool:
        versions = list(pool.map(register, [*range(11)] * 2))
    assert versions[:11] == versions[11:]
    bundled = NEWEST["pong"].version
    assert sorted(versions[:11]) == list(range(bundled + 1, bundled + 12))
    assert models.get("pong").version == bundled + 11


def test_pages_cover_every_model_once(client):
    stub, request, names = ModelServiceStub(client.channel), api.ListModelsRequest(page_size=1), []
    while True:
        reply = stub.ListModels(request)
        names += [model.name for model in reply.models]
        if not (token := reply.next_page_token):
            break
        request.page_token = token
    assert sorted(names) == [model.name for model in client.list_models()]
    with refused("INVALID_ARGUMENT", "page_token"):
        stub.ListModels(api.ListModelsRequest(page_token="nonsense"))
