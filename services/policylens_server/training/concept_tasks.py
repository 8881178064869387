"""Finds an environment's concepts, or checks a config's, in a child process."""

from policylens.v1.training_pb2 import ConceptReport, ConceptTask, FindConceptsRequest
from policylens_server.child import ChildKilledError, ProgressCallback, call_in_child
from policylens_server.concepts.edits import edited
from policylens_server.configs.library import check_config, read_settings, settings_text, short_text
from policylens_server.envs.registry import environment_named
from policylens_server.errors import InvalidInputError, LimitError
from policylens_server.rpc.host import Host
from policylens_server.storage.annotation_sets import AnnotationSets
from policylens_server.training.plans import check_game, plan_partial

SECONDS, CPU_SECONDS, MEMORY_BYTES = 1800, 600, 6 * 2**30


def plan_task(host: Host, request: FindConceptsRequest) -> ConceptTask:
    """Refuses now whatever training would."""
    if request.game:
        settings = {"environment": {"id": environment_named(request.game).id}}
    elif request.HasField("config"):
        settings = read_settings(request.config)
    else:
        raise InvalidInputError("name an environment, or give a config")
    task = ConceptTask(seed=request.seed)
    if "concepts" not in settings:
        task.config = settings_text(plan_partial(settings, request.annotation_set)[0])
        task.edits.extend(request.edits)
        return task
    config = edited(check_config(settings), request.edits)
    # An unedited config keeps its comments.
    task.config = short_text(config) if request.edits else request.config
    grid = check_game(host, config, request.annotation_set)[1]
    if request.annotation_set:
        sets = AnnotationSets(host.store)
        task.annotations = sets.labels(request.annotation_set, config.concept_names, grid)
    return task


def run_task(task: ConceptTask, progress: ProgressCallback) -> ConceptReport:
    try:
        answer = call_in_child(
            "policylens_server.training.concept_report:make_report",
            task.SerializeToString(),
            seconds=SECONDS,
            memory=MEMORY_BYTES,
            cpu_seconds=CPU_SECONDS,
            progress=progress,
        )
    except ChildKilledError:
        raise LimitError(
            f"the environment crashed, or looking at it took over {CPU_SECONDS} s of processor "
            "time, which is the limit"
        ) from None
    return ConceptReport.FromString(answer)
