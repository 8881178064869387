"""Imports a policy on frames whose concepts come from a config. Only an encoder is trained."""

from pathlib import Path

from policylens.v1.models_pb2 import ImportPolicyRequest, Model
from policylens.v1.training_pb2 import CreateModelRequest, TrainingPlan
from policylens_server.child import ProgressCallback, call_in_child
from policylens_server.configs.library import config_text
from policylens_server.errors import InvalidInputError
from policylens_server.models.contract import CONCEPT_GRAPH, CONFIG, GRAPH, PLAIN_GRAPH
from policylens_server.models.upload import MAX_MEMORY_BYTES
from policylens_server.rpc.host import Host
from policylens_server.storage.collection import check_id
from policylens_server.training.memory import check_memory
from policylens_server.training.plans import make_plan

PLAY_SECONDS = 1800


def plan_concepts(host: Host, request: ImportPolicyRequest, upload: Path) -> TrainingPlan:
    """Refuses a policy that does not fit now, before anything is trained."""
    # These load onnx, which would be a third of a server's start.
    from policylens_server.policies.importing.describe import describe_frame_policy
    from policylens_server.rpc.policy_import import read_policy

    settings, graph = request.settings, read_policy(request, upload)
    training = CreateModelRequest(
        model_id=check_id(request.model_id, "model"), annotation_set=settings.annotation_set
    )
    if settings.HasField("concept_config"):
        training.config = settings.concept_config
    else:
        training.game = settings.concept_game
    plan, config = make_plan(host, training)
    if plan.finds_concepts:
        raise InvalidInputError(
            f"there are no concepts for {config.environment.id} yet: give the config that "
            "`policylens concepts` writes"
        )
    if config.network.architecture != "sparse":
        raise InvalidInputError("config: network.architecture must be `sparse`, to find concepts")
    config = config.model_copy(update={"processes": 1})
    check_memory(host.settings, config, plan.model)
    plan.config = config_text(config)
    model, files = describe_frame_policy(graph, settings, plan.model)
    plan.imported_model.CopyFrom(model)
    plan.imported_graph, plan.imported_plain_graph = graph, files[PLAIN_GRAPH]
    return plan


def annotate_play(plan: TrainingPlan, progress: ProgressCallback) -> bytes:
    """Frames for the encoder, with their labels. A stranger's graph plays, so a child runs it."""
    return call_in_child(
        "policylens_server.policies.importing.examples:annotate",
        plan.SerializeToString(),
        seconds=PLAY_SECONDS,
        memory=MAX_MEMORY_BYTES,
        progress=progress,
    )


def with_concepts(
    plan: TrainingPlan, concepts: Model, files: dict[str, bytes]
) -> tuple[Model, dict[str, bytes]]:
    """The imported model and its files, from those of the SCT that the job made."""
    from policylens_server.policies.importing.describe import attach_concepts

    model = Model.FromString(plan.imported_model.SerializeToString())
    attach_concepts(model, concepts)
    own = {GRAPH: plan.imported_graph, CONCEPT_GRAPH: files[GRAPH], CONFIG: files[CONFIG]}
    if model.imported.rewritten:  # a job that 0.2.0 stored has only the user's file
        own[PLAIN_GRAPH] = plan.imported_plain_graph
    return model, own
