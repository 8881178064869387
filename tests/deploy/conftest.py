import json
import shutil
import subprocess

import pytest
from deploy.engine import Engine
from deploy.images import Images
from deploy.tools import PATIENCE, free_port, is_listening
from harness import eventually
from obstore.store import S3Store


@pytest.fixture(scope="session")
def images(tmp_path_factory):
    folder = tmp_path_factory.mktemp("images")
    yield Images(folder)
    shutil.rmtree(folder)  # gigabytes


@pytest.fixture(scope="module")
def engine(tmp_path_factory):
    engine = Engine(tmp_path_factory.mktemp("engine"))
    try:
        engine.build_bases()
        yield engine
    finally:
        engine.remove()


@pytest.fixture(scope="session")
def s3(tmp_path_factory):
    """The AWS_* variables of a SeaweedFS on loopback, which has a bucket named `models`."""
    folder = tmp_path_factory.mktemp("s3")
    keys = {"accessKey": "tester", "secretKey": "not-a-secret"}
    user = {"name": "tester", "credentials": [keys], "actions": ["Admin", "Read", "Write", "List"]}
    (folder / "users.json").write_text(json.dumps({"identities": [user]}))
    ports = {
        f"{part}.port{kind}": free_port()
        for part in ("master", "volume", "filer", "s3")
        for kind in ("", ".grpc")
    }
    command = [
        *("weed", "server", "-s3", "-dir=.", "-ip=127.0.0.1", "-master.telemetry=false"),
        *("-s3.config=users.json", "-s3.ip.bind=127.0.0.1", "-s3.port.iceberg=0"),
        *("-master.volumeSizeLimitMB=100", "-volume.max=20", "-volume.minFreeSpace=0"),
        *(f"-{name}={port}" for name, port in ports.items()),
    ]
    with (
        (folder / "log").open("w") as log,
        subprocess.Popen(command, cwd=folder, stdout=log, stderr=log) as weed,
    ):
        try:
            eventually(lambda: is_listening(ports["s3.port"]), PATIENCE)
            endpoint = f"http://127.0.0.1:{ports['s3.port']}"
            S3Store(
                "models",
                endpoint=endpoint,
                access_key_id=keys["accessKey"],
                secret_access_key=keys["secretKey"],
                client_options={"allow_http": True, "timeout": f"{PATIENCE}s"},
            ).put("ready", b"ready")
            # That made the bucket. Later writes hang, for about 15 s, until it has seven volumes.
            eventually((folder / "models_7.dat").exists, PATIENCE)
            yield {
                "AWS_ENDPOINT": endpoint,
                "AWS_ACCESS_KEY_ID": keys["accessKey"],
                "AWS_SECRET_ACCESS_KEY": keys["secretKey"],
            }
        finally:
            weed.kill()  # asked nicely, it takes half a minute
