"""`policylens doctor`."""

import importlib.util
import logging
from collections.abc import Callable, Iterator
from functools import partial
from typing import Annotated

import typer

import policylens
from policylens_cli.connect import Server
from policylens_cli.failures import CommandError, describe_failure

app = typer.Typer()
Check = tuple[str, Callable[[], str]]
WAIT_SECONDS = 10
STATES = {  # of a service, by the status of an empty request
    "INVALID_ARGUMENT": "answers",
    "UNIMPLEMENTED": "is not served",
    "PERMISSION_DENIED": "is outside this key's scopes",
}


@app.command()
def doctor(
    server: Server = None,
    verify: Annotated[
        bool, typer.Option("--verify", help="Also compare every stored file with its checksum.")
    ] = False,
    sweep: Annotated[
        bool, typer.Option("--sweep", help="Also delete the files that crashes have left behind.")
    ] = False,
) -> None:
    """Check the server, store, Redis and GPU, and say what to fix."""
    logging.disable()  # the checks report what the log would
    failed = False
    for name, check in _checks(server, verify, sweep):
        try:
            mark, finding = "ok", check()
        except Exception as error:
            mark, finding, failed = "FIX", " ".join(describe_failure(error).splitlines()), True
        print(f"{mark:<5}{name:<10}{finding}", flush=True)
    raise typer.Exit(int(failed))


def _checks(server: str | None, verify: bool, sweep: bool) -> Iterator[Check]:
    yield "server", partial(_check_server, server)
    if server and importlib.util.find_spec("obstore") is None:
        return  # the light client, which needs nothing else
    try:
        from policylens_server import doctor as checks
        from policylens_server.settings import load_settings

        settings = load_settings()
    except Exception as error:
        yield "settings", partial(_fail, error)
        return
    yield "security", partial(checks.check_security, settings)
    yield "store", partial(checks.check_store, settings, verify)
    if sweep:
        yield "sweep", partial(checks.sweep_store, settings)
    yield "redis", partial(checks.check_redis, settings)
    yield "device", partial(checks.check_device, settings)
    yield "training", partial(checks.check_training, settings)


def _fail(error: Exception) -> str:
    raise error


def _check_server(server: str | None) -> str:
    if not server:
        return "none is set, so each command starts the services privately"
    # An empty request changes nothing, and its status shows whether the service would answer.
    probes = {
        "inference": "InferenceService/Explain",
        "summarizer": "SummarizerService/ListTraces",
        "training": "TrainingService/ListAnnotationSets",
    }
    with policylens.Client(server) as client:
        found = {service: _probe(client, method) for service, method in probes.items()}
    if set(found.values()) == {STATES["UNIMPLEMENTED"]}:
        raise CommandError(f"{server} speaks gRPC, but has no PolicyLens service; check the port")
    return f"{server}: " + ", ".join(f"{service} {state}" for service, state in found.items())


def _probe(client: "policylens.Client", method: str) -> str:
    call: Callable[..., bytes] = client.channel.unary_unary(f"/policylens.v1.{method}")
    try:
        call(b"", timeout=WAIT_SECONDS)
    except policylens.PolicyLensError as error:
        if error.code.name in STATES:
            return STATES[error.code.name]
        if error.request_id:  # the server's own words
            raise
        raise CommandError(
            f"{error}; check that it runs, and that POLICYLENS_TLS or POLICYLENS_TLS_CA is set if "
            "it uses TLS, with POLICYLENS_TLS_CLIENT_CERT and _KEY for mutual TLS"
        ) from None
    return "answers"
