"""A version number means one thing for as long as its store lasts."""

import random
from contextlib import suppress
from unittest.mock import Mock

import pytest
from footage import BUNDLE, footage

from policylens.v1.models_pb2 import Model
from policylens_server.errors import AlreadyExistsError, NotFoundError, PreconditionError
from policylens_server.models import registry
from policylens_server.models.contract import GRAPH
from policylens_server.models.registry import ModelRegistry, key_of
from policylens_server.storage.collection import checksum
from policylens_server.storage.store import Store


def place(folder, version, graph, **fields):
    """Writes a version of `m` as the first release did, with no record of its number."""
    model = Model(name="models/m", version=version, checksum=checksum(graph), **fields)
    registry.models_in(Store(folder)).create(key_of(model), model, {GRAPH: graph})


@pytest.fixture
def release(tmp_path, monkeypatch):
    """The registry of a release that bundles so many versions of `m`. All share one store."""

    def open_registry(bundled):
        folder = tmp_path / f"bundled-{bundled}"
        for version in range(1, bundled + 1):
            place(folder, version, b"bundled %d" % version, bundled=True)
        monkeypatch.setattr(registry, "BUNDLED", folder)
        return ModelRegistry(Store(tmp_path / "store"), Mock())

    return open_registry


def upload(models, graph, **fields):
    return models.register("m", Model(**fields), {GRAPH: graph}).version


def graph_of(models, name):
    return models.load(name, GRAPH)[1][0]


def listed(models):
    return {model.version: models.read(model, GRAPH) for model in models.page(0, "")[0]}


def test_a_number_never_comes_back(release, tmp_path):
    place(tmp_path / "store", 1, b"old")
    models = release(0)
    models.delete("m@1")
    assert upload(models, b"a", request_id="same") == 2
    models.delete("m")
    assert upload(models, b"b", request_id="same") == 3


def test_nor_does_one_that_is_used_and_deleted_during_an_upload(release, just_before):
    models = release(0)
    just_before("create", "modelVersions", lambda: models.delete(f"m@{upload(models, b'quick')}"))
    assert upload(models, b"slow") == 2


def test_a_newer_bundled_version_stands_beside_the_old(release):
    models = release(2)
    assert (graph_of(models, "m"), graph_of(models, "m@1")) == (b"bundled 2", b"bundled 1")
    assert upload(release(1), b"mine") == 3  # by a server that has not been upgraded yet
    assert listed(models) == {1: b"bundled 1", 2: b"bundled 2", 3: b"mine"}
    models.delete("m")
    assert graph_of(models, "m") == b"bundled 2"


@pytest.mark.parametrize("own", [2, 3])  # with 3, the first release has deleted the store's 2
def test_a_stores_own_numbers_stay_its_own(release, tmp_path, own):
    place(tmp_path / "store", own, b"mine")
    assert listed(release(2)) == {own: b"mine"}
    assert listed(release(4))[4] == b"bundled 4"
    assert graph_of(release(4), "m") == b"mine"
    release(2).delete(f"m@{own}")
    assert graph_of(release(4), "m") == b"bundled 4"
    with pytest.raises(NotFoundError):
        release(4).get("m@2")


@pytest.mark.parametrize("seed", range(5))
def test_no_order_of_calls_and_releases_changes_what_a_number_means(release, seed):
    rng, releases, meanings = random.Random(seed), [release(n) for n in (1, 2, 4)], {}
    for step in range(25):
        models, name = rng.choice(releases), f"m@{rng.randint(1, 6)}"
        with suppress(NotFoundError, PreconditionError):
            if (chance := rng.random()) < 0.2:
                graph = b"upload %d" % step
                assert meanings.setdefault(f"m@{upload(models, graph)}", graph) == graph
            elif chance < 0.4:
                models.delete(name)
            else:
                assert meanings.setdefault(name, graph_of(models, name)) == graph_of(models, name)


def test_a_retry_is_told_from_another_request(release):
    models = release(1)
    assert [upload(models, b"new", request_id="jobs/a") for _ in range(2)] == [2, 2]
    with pytest.raises(AlreadyExistsError):
        upload(models, b"other", request_id="jobs/a")
    attempts = [upload(models, graph, job="jobs/a", request_id="jobs/a") for graph in (b"x", b"y")]
    assert attempts == [3, 3]


def test_a_delete_does_not_fail_a_job_that_is_registering(release, tmp_path, just_before):
    place(tmp_path / "store", 1, b"old")
    models = release(0)
    deleted = just_before("create", "modelVersions", lambda: models.delete("m@1"))
    assert upload(models, b"new", job="jobs/a", request_id="jobs/a") == 2
    assert deleted


@pytest.mark.parametrize("moment", [r"\.json", GRAPH])
def test_a_delete_does_not_disturb_callers_of_the_plain_name(client, store, just_before, moment):
    models, graph = ModelRegistry(Store(store), Mock()), BUNDLE.read("pong@2", GRAPH)
    name = f"raced-{len(moment)}"

    def add_doomed_version():
        model = BUNDLE.get("pong@2")
        model.bundled, model.job, model.request_id = False, "", ""
        return key_of(models.register(name, model, {GRAPH: graph}))

    add_doomed_version()
    for call in (
        lambda: client.download_model(name) == graph,
        lambda: client.explain(name, footage()[:2], first=True).action_name,
    ):
        key = add_doomed_version()
        deleted = just_before("read", f"{key}.*{moment}", lambda key=key: models.delete(key))
        assert call() and deleted


def test_listing_reads_each_version_once(release, tmp_path, monkeypatch):
    for version in range(1, 30):
        place(tmp_path / "store", version, b"")
    models = release(30)
    monkeypatch.setattr(models.store, "names", Mock(wraps=models.store.names))
    monkeypatch.setattr(models.store, "read", Mock(wraps=models.store.read))
    assert len(models.page(0, "")[0]) == 30
    assert (models.store.names.call_count, models.store.read.call_count) == (2, 29)
