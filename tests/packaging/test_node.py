"""Builds the TypeScript client from the protos, and runs it against a real server."""

import json
import os
import re
import shutil

import pytest
import trustme
from deploy.tools import ROOT, run
from footage import footage, png
from harness import serving
from policies import linear, write_trace

from policylens_common.environments import play_randomly

pytestmark = pytest.mark.ci

KEY = "0123456789abcdef"
ORCHARD = """
environment: {id: Orchard-v0, shrink: 2}
concepts: [{name: Basket, rules: [{colours: [[240, 200, 60]]}]}]
steps: 16
network: {patch_size: 5}
ppo: {environments: 2, horizon: 8, minibatches: 2}
"""


@pytest.fixture(scope="module")
def package(tmp_path_factory):
    checkout = tmp_path_factory.mktemp("checkout")
    built = shutil.ignore_patterns("node_modules", "dist", "generated")
    for part in ("protos", "clients/node"):
        shutil.copytree(ROOT / part, checkout / part, ignore=built)
    run("npm", "ci", "--no-audit", cwd=checkout / "clients/node")
    return checkout / "clients/node"


@pytest.fixture
def frames(tmp_path):
    frames = footage()[:12]
    for number, frame in enumerate(frames):
        (tmp_path / f"{number}.rgb").write_bytes(frame.tobytes())
        (tmp_path / f"{number}.png").write_bytes(png(frame))
    return frames


def test_its_own_tests_pass(package, client, frames, store, tmp_path, monkeypatch):
    monkeypatch.setenv("POLICYLENS_ENV_PACKAGES", str(ROOT / "examples/orchard.py"))
    trace = write_trace(tmp_path / "states.csv", [[0, 1], [1, 0]])
    client.import_policy(linear(tmp_path / "p.onnx", [[1, 0], [0, 1]]), "linear", states=trace)
    with client.stream("pong") as stream:
        logits = [stream.explain(frame).logits.tolist() for frame in frames]
    (tmp_path / "logits.json").write_text(json.dumps(logits))
    # A model of another environment, whose frames have another size and other patches.
    client.wait(client.train(config=ORCHARD, name="picker").name)
    orchard = next(play_randomly(client.get_model("picker").environment, 0))
    (tmp_path / "orchard.rgb").write_bytes(orchard.tobytes())
    (tmp_path / "orchard.json").write_text(
        json.dumps(client.explain("picker", orchard, first=True).logits.tolist())
    )
    authority, ca, pem = trustme.CA(), tmp_path / "ca.pem", tmp_path / "tls.pem"
    authority.cert_pem.write_to_path(ca)
    authority.issue_cert("127.0.0.1").private_key_and_cert_chain_pem.write_to_path(pem)

    tls = {"tls_cert": pem, "tls_key": pem, "tls_client_ca": ca}
    with serving(store=store, api_keys=f"{KEY}:admin", **tls) as server:
        environment = os.environ | {"POLICYLENS_SERVER": server.address, "POLICYLENS_API_KEY": KEY}
        (tmp_path / "server.pid").write_text(str(server.pid))
        tests = package / "dist/test/client.test.js"
        printed = run("node", "--test-reporter=tap", tests, cwd=tmp_path, env=environment)
    assert re.search(r"^# pass [1-9]", printed, re.MULTILINE)


def test_the_manuals_example_compiles_and_runs_from_a_packed_client(package, frames, tmp_path):
    run("npm", "pack", "--ignore-scripts", "--pack-destination", tmp_path, cwd=package)
    (tmp_path / "package.json").write_text('{"type": "module"}')
    run("npm", "install", "--no-audit", *tmp_path.glob("*.tgz"), cwd=tmp_path)

    manual = (ROOT / "docs/node.md").read_text()
    (tmp_path / "example.ts").write_text(re.search(r"```ts\n(.*?)```", manual, re.DOTALL)[1])
    options = "--strict --skipLibCheck --module nodenext --target es2022 --types node --typeRoots"
    tools = package / "node_modules"
    run(tools / ".bin/tsc", *options.split(), tools / "@types", "example.ts", cwd=tmp_path)

    shutil.copy(ROOT / "clients/cli/policylens_cli/samples/mountaincar-ppo.csv", tmp_path)
    with serving() as server:
        environment = os.environ | {"POLICYLENS_SERVER": server.address}
        printed = run("node", "example.js", cwd=tmp_path, env=environment)
    assert len(printed.splitlines()) == 2 + 3  # a sentence for each frame, a label for each node
