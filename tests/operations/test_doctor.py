import pytest
from harness import Command, redis_server

from policylens_server import doctor
from policylens_server.errors import RefusedError
from policylens_server.settings import Settings, load_settings
from policylens_server.storage.store import Store

PASSWORD = "hunter2hunter2"


def findings(folder, *arguments, **settings):
    variables = {f"POLICYLENS_{name.upper()}": str(value) for name, value in settings.items()}
    result = Command(folder, **variables).run("doctor", *arguments)
    assert not result.stderr
    lines = [line.split(maxsplit=2) for line in result.stdout.splitlines()]
    assert result.returncode == any(mark == "FIX" for mark, _, _ in lines)
    return {name: f"{mark} {finding}" for mark, name, finding in lines}


def test_a_sound_setup(locked, tmp_path):
    found = findings(tmp_path, server=locked.address, api_key=locked.keys["explain"], **locked.tls)
    assert list(found) == ["server", "security", "store", "redis", "device", "training"]
    assert all(finding.startswith("ok") for finding in found.values())
    assert "inference answers, summarizer is outside this key's scopes" in found["server"]


def test_each_problem_comes_with_its_fix(locked, client, store, trace, tmp_path):
    name = client.upload_trace(trace).name
    next((store / name).glob("*/*")).write_bytes(b"damaged")
    found = findings(
        tmp_path,
        "--verify",
        server=locked.address,
        host="192.0.2.1",
        store=store,
        redis=f"unix://:{PASSWORD}@{tmp_path}/none",
    )
    for check, fix in {
        "server": "POLICYLENS_TLS_CA",
        "security": "POLICYLENS_API_KEYS",
        "store": f"{name}; restore",
        "redis": "start Redis",
    }.items():
        assert found[check].startswith("FIX") and fix in found[check]
    assert PASSWORD not in str(found)


def test_a_bad_setting_and_another_kind_of_server(collector, tmp_path):
    found = findings(tmp_path, port="many", server=collector.endpoint.removeprefix("http://"))
    assert found["settings"].startswith("FIX setting port")
    assert found["server"].startswith("FIX") and "no PolicyLens service" in found["server"]


@pytest.mark.parametrize(
    "use",
    [
        lambda: Store(f"s3://user:{PASSWORD}@bucket"),
        lambda: Store(f"s3://bucket?secret={PASSWORD}"),
        lambda: load_settings(redis=f"reddis://:{PASSWORD}@localhost"),
        lambda: doctor.check_redis(Settings(redis=f"redis://:{PASSWORD}/x@localhost")),
    ],
)
def test_a_refused_url_is_not_quoted(use):
    with pytest.raises(RefusedError) as caught:
        use()
    assert PASSWORD not in str(caught.value)


def test_printed_settings_hold_no_secret():
    assert PASSWORD not in repr(Settings(redis=f"redis://:{PASSWORD}@x", api_keys=PASSWORD))


@pytest.mark.ci
def test_a_running_redis():
    with redis_server() as redis:
        assert doctor.check_redis(Settings(redis=redis.url)) == "it answers"
