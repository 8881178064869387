import asyncio

import grpc
import pytest
from google.protobuf.descriptor_pb2 import FileDescriptorProto
from grpc_reflection.v1alpha.reflection_pb2 import ServerReflectionRequest
from grpc_reflection.v1alpha.reflection_pb2_grpc import ServerReflectionStub
from harness import Command, refused

import policylens
from policylens import AsyncClient
from policylens_server.errors import InvalidInputError, UnauthenticatedError
from policylens_server.rpc.access import Access, access_for
from policylens_server.rpc.scopes import SCOPES, scopes_allowing
from policylens_server.settings import Settings

KEY = "0123456789abcdef"
EVERY = {"explain", "summarize", "train"}
# Besides admin. A method's own entry comes before its service's.
EXPECTED = {
    "InferenceService": {"explain"},
    "GRPCInferenceService": {"explain"},
    "SummarizerService": {"summarize"},
    "TrainingService": {"train"},
    "JobService": {"summarize", "train"},
    "ServerReflection": EVERY,
    "Health": EVERY | {"", "wrong"},
    "GetModel": {"explain", "train"},
    "ListModels": {"explain", "train"},
    "UploadModel": {"train"},
    "ImportPolicy": {"train"},
    "ReadStates": {"train"},
    "DownloadModel": {"train"},
    "DeleteModel": set(),
}


def mounted_methods(client):
    def ask(**request):
        stub = ServerReflectionStub(client.channel)
        return next(stub.ServerReflectionInfo(iter([ServerReflectionRequest(**request)])))

    for listed in ask(list_services="").list_services_response.service:
        found = ask(file_containing_symbol=listed.name).file_descriptor_response
        for file in map(FileDescriptorProto.FromString, found.file_descriptor_proto):
            for service in file.service:
                if f"{file.package}.{service.name}" == listed.name:
                    yield from ((listed.name, method.name) for method in service.method)


def status_of_empty_call(client, path):
    try:
        next(client.channel.stream_stream(path)(iter([b""])), None)
    except policylens.PolicyLensError as error:
        return error.code.name
    return "OK"


def test_every_mounted_method_is_open_to_exactly_its_scopes(locked):
    clients = {key: locked.connect(key) for key in ("", "wrong", *SCOPES)}
    methods = set(mounted_methods(clients["admin"]))
    assert {"StreamExplain", "ModelInfer", "UploadTrace", "Check"} <= {name for _, name in methods}
    for service, method in methods:
        allowed = {"admin", *EXPECTED.get(method, EXPECTED.get(service.rpartition(".")[2]))}
        for key, client in clients.items():
            code = status_of_empty_call(client, f"/{service}/{method}")
            if key in allowed:
                assert code not in ("UNAUTHENTICATED", "PERMISSION_DENIED", "UNAVAILABLE"), (
                    f"{method} refuses {key}: is it in scopes.py?"
                )
            else:
                assert code == ("PERMISSION_DENIED" if key in SCOPES else "UNAUTHENTICATED"), method
    assert "secret+" not in locked.log.read_text()


def test_a_method_with_no_entry_needs_admin():
    assert scopes_allowing("policylens.v1.InferenceService/AddedLater") == ("admin",)


def test_a_key_reaches_only_its_own_kind_of_job(locked, trace):
    trainer, analyst = locked.connect("train"), locked.connect("summarize")
    training, summary = trainer.train("pong").name, analyst.start_summary(trace).name
    for client, own, other in [(trainer, training, summary), (analyst, summary, training)]:
        listed = [job.name for job in client.list_jobs()]
        assert own in listed and other not in listed
        for call in (client.get_job, client.wait, client.cancel_job, client.delete_job):
            with refused("PERMISSION_DENIED", "needs an API key with scope"):
                call(other)
    analyst.wait(summary)
    trainer.cancel_job(training)


def test_a_stranger_is_refused_before_the_request_is_read(locked):
    call = locked.connect("").channel.unary_unary("/policylens.v1.InferenceService/Explain")
    with refused("UNAUTHENTICATED", "POLICYLENS_API_KEY"):
        call(b"\xff" * 2**20)  # which would not parse


def test_the_asyncio_client_carries_its_key(locked, frame):
    async def explain(key):
        async with AsyncClient(locked.address, api_key=key, **locked.tls) as client:
            return await client.explain("pong", frame, first=True)

    assert asyncio.run(explain(locked.keys["explain"])).action_name
    with refused("PERMISSION_DENIED", "scope explain"):
        asyncio.run(explain(locked.keys["train"]))


def test_the_command_takes_its_key_and_certificates_from_the_environment(locked, tmp_path):
    tls = {f"POLICYLENS_{name.upper()}": str(path) for name, path in locked.tls.items()}
    key = locked.keys["explain"] + "\n"  # as read from a file
    command = Command(tmp_path, POLICYLENS_SERVER=locked.address, POLICYLENS_API_KEY=key, **tls)
    assert "pong" in command("models", "list")
    assert "scope summarize" in command.fails("traces", "list")


@pytest.mark.parametrize("host", ["0.0.0.0", "::", "192.0.2.1"])
@pytest.mark.parametrize("keys", [None, " \n"])
def test_other_addresses_need_keys_or_permission(host, keys):
    with pytest.raises(InvalidInputError, match="POLICYLENS_API_KEYS"):
        access_for(Settings(host=host, api_keys=keys))
    assert access_for(Settings(host=host, allow_anonymous=True)).identify("").may("admin")
    with pytest.raises(UnauthenticatedError):
        access_for(Settings(host=host, api_keys=f"{KEY}:explain")).identify("")


@pytest.mark.parametrize("host", [Settings.model_fields["host"].default, "localhost", "::1"])
def test_loopback_needs_no_key(host):
    assert access_for(Settings(host=host)).identify("").may("admin")


def test_serve_refuses_an_open_address(tmp_path):
    assert "ALLOW_ANONYMOUS" in Command(tmp_path).fails("serve", "--host", "192.0.2.1")


def test_keys_and_anonymity_contradict():
    with pytest.raises(InvalidInputError, match="contradict"):
        access_for(Settings(api_keys=f"{KEY}:admin", allow_anonymous=True))


@pytest.mark.parametrize(
    "keys",
    [KEY, f"{KEY}:", f"admin:{KEY}", f"{KEY}:root", "0123:admin", f"{KEY}:train {KEY}:admin"],
)
def test_a_mistyped_key_is_refused_without_being_quoted(keys):
    with pytest.raises(InvalidInputError, match=r"api_keys: entry \d") as caught:
        Access(keys)
    assert "0123" not in str(caught.value)


def test_only_the_whole_key_matches():
    access = Access(f"{KEY}:explain,train")
    assert access.identify(f"bearer {KEY}").scopes == {"explain", "train"}
    for header in (KEY, f"Basic {KEY}", "Bearer ", f"Bearer {KEY[:-1]}", f"Bearer {KEY}0"):
        with pytest.raises(UnauthenticatedError):
            access.identify(header)


def test_a_key_that_cannot_be_sent_is_refused_without_being_quoted():
    with pytest.raises(policylens.PolicyLensError, match="one line") as caught:
        policylens.Client("127.0.0.1:1", api_key=f"{KEY}\n{KEY}")
    assert caught.value.code == grpc.StatusCode.INVALID_ARGUMENT
    assert KEY not in str(caught.value)
