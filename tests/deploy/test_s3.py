"""The store's promises, on a real S3-compatible server."""

from concurrent.futures import ThreadPoolExecutor

import pytest

from policylens_server.errors import UnavailableError
from policylens_server.storage.store import Store

pytestmark = pytest.mark.ci


@pytest.fixture
def bucket(s3, monkeypatch, request):
    for name, value in (s3 | {"AWS_ALLOW_HTTP": "true"}).items():
        monkeypatch.setenv(name, value)
    return Store(f"s3://models/{request.node.name}")


def test_objects_are_written_listed_and_deleted(bucket):
    large = bytes(range(256)) * 50_000  # goes up in parts
    for key, data in {"a/pong@1.json": b"1", "a/empty": b"", "a/b/large": large, "ab": b""}.items():
        bucket.put(key, data)
        assert bucket.get(key) == data
    assert bucket.names("a") == ["empty", "pong@1.json"]
    bucket.delete_folder("a")
    bucket.delete("never/there")
    assert (bucket.get("a/b/large"), bucket.names("a"), bucket.get("ab")) == (None, [], b"")


def test_one_of_two_racing_creators_wins(bucket):
    # SeaweedFS makes each rival wait 2 s for a lock, in turn, so a crowd would time out.
    with ThreadPoolExecutor(2) as threads:
        for key in map(str, range(20)):
            won = list(threads.map(bucket.create, [key] * 2, [bytes([n]) for n in range(2)]))
            assert sum(won) == 1
            assert bucket.get(key) == bytes([won.index(True)])


def test_a_wrong_key_is_not_taken_for_an_empty_store(bucket, monkeypatch):
    assert bucket.get("anything") is None
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "wrong")
    with pytest.raises(UnavailableError):
        Store("s3://models").get("anything")
