"""Imports a policy that was trained elsewhere."""

import shutil
import sys
import tempfile
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import grpc

from policylens._connection import Connection, FilePath, upload_parts
from policylens._jobs import OnProgress, finish
from policylens._models import get_model
from policylens._onnx_file import read_onnx
from policylens._progress import in_notebook
from policylens._summarizer import AnyTrace, Columns, predicate_source
from policylens._trace_input import sample_states, trace_input
from policylens._training import read_config
from policylens.v1.models_pb2 import FeatureGroup, ImportPolicyRequest, ImportSettings, Model
from policylens_common.errors import PolicyLensError, invalid


def import_policy(
    client: Connection,
    policy: Any,
    name: str,
    *,
    states: AnyTrace | None = None,
    concepts: FilePath | None = None,
    outputs: str = "",
    predicates: FilePath | bytes | None = None,
    action_names: Sequence[str] = (),
    action_parts: Sequence[int] = (),
    clip: float | None = None,
    other_agent: bool = False,
    terms: FilePath | None = None,
    open_groups: Sequence[str] = (),
    groups: Mapping[str, Sequence[str]] | None = None,
    columns: Columns | None = None,
    annotations: str = "",
    frame_skip: int | None = None,
    sticky_actions: float | None = None,
    pool_frames: bool | None = None,
    atari_wrapper: bool = False,
    sample: bool = False,
    unit_pixels: bool = False,
    example: Any = None,
    vec_normalize: Any = None,
    request_id: str = "",
    on_progress: OnProgress | None = None,
    quiet: bool = False,
) -> Model:
    """Stores a policy that was trained elsewhere as a model, and prints how it was read.

    Args:
        policy: An ONNX file, a Stable-Baselines3 model or a torch module. The last two are exported
            here, and checked against the original.
        name: The model, whose next version it becomes.
        states: For a policy on feature vectors: a trace or DataFrame, an array [steps, ...], or
            such arrays by input name.
        concepts: For a policy on frames: a model of the same game, or a config from which an
            encoder is trained.
        outputs: `logits`, `probabilities`, `q-values`, `amounts` or `gaussian`. The graph, its
            names and the trace's actions usually tell.
        predicates: A YAML file or its bytes, which gives sentences their words.
        action_names: [outputs].
        action_parts: The number of choices in each part of a MultiDiscrete action.
        clip: Amounts stay within plus and minus this.
        other_agent: The trace's actions are another's. Without this, a policy that plainly does not
            take them is refused.
        terms: A deploy.yaml. The features of a term, an input or a tile cast one vote.
        open_groups: Those whose features vote one by one instead.
        groups: Other voters, such as `{"legs": ["left_leg", "right_leg"]}`.
        columns: Which of the trace's columns is what.
        annotations: An uploaded set, from which the encoder learns in place of colour rules.
        frame_skip: Of the game that it plays. This and the next two are by default the concepts'.
        sticky_actions: The chance that the game repeats the last action.
        pool_frames: Each frame is the maximum of its step's last two.
        atari_wrapper: Plays an ONNX file as Stable-Baselines3's `make_atari_env` would.
        sample: It plays by drawing its actions.
        unit_pixels: It takes floats from 0 to 1.
        example: An input [1, ...], for a module that needs one to be exported.
        vec_normalize: A Stable-Baselines3 model's normaliser, if it is not attached.
        request_id: Makes a repeated call register only one version.
        on_progress: Follows the job that trains an encoder.
        quiet: Prints nothing.

    Example:
        >>> client.import_policy(policylens.sample("lunarlander-ppo.onnx"), "lander", states=frame)
        >>> client.import_policy(PPO.load("pong.zip"), "theirs", concepts="pong")
    """
    if (states is None) == (concepts is None):
        raise invalid("give states for a policy on feature vectors, or concepts for one on frames")
    settings = ImportSettings(
        outputs=outputs,
        action_names=action_names,
        action_parts=action_parts,
        groups=[
            FeatureGroup(name=group, features=[members] if isinstance(members, str) else members)
            for group, members in (groups or {}).items()
        ],
        clip=clip,
        other_agent=other_agent,
        open_groups=[open_groups] if isinstance(open_groups, str) else open_groups,
        annotation_set=annotations,
        frame_skip=frame_skip,
        sticky_actions=sticky_actions,
        pool_frames=pool_frames,
        atari_wrapper=atari_wrapper,
        samples_actions=sample,
        unit_pixels=unit_pixels,
    )
    if predicates is not None and not (spec := predicate_source(predicates).yaml):
        raise invalid("an import takes predicates as a YAML file or its bytes, and not empty")
    settings.predicates = b"" if predicates is None else spec
    if terms is not None:
        settings.terms = Path(terms).read_bytes()
        if not settings.terms:
            raise invalid(f"{terms} is empty")
    if concepts is not None:
        _name_concepts(client, concepts, settings)
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        if isinstance(policy, str | Path):
            graph = read_onnx(Path(policy))
        else:
            from policylens.export import export_policy  # needs torch

            own = None if states is None else sample_states(client, states, columns)
            graph = export_policy(policy, settings, states is None, example, vec_normalize, own)
        upload = folder / "upload"
        upload.write_bytes(graph)
        if states is not None:
            given, path = stack.enter_context(trace_input(states, columns))
            settings.states.CopyFrom(given)
            if path:
                with path.open("rb") as source, upload.open("ab") as target:
                    shutil.copyfileobj(source, target)
        parts = upload_parts(
            ImportPolicyRequest,
            upload,
            model_id=name,
            settings=settings,
            request_id=request_id,
            states_bytes=upload.stat().st_size - len(graph),
        )
        model: Model
        if settings.concept_game or settings.HasField("concept_config"):
            job = client._training.TrainConcepts(parts)
            model = get_model(client, finish(client, job.name, on_progress))
        else:
            model = client._models.ImportPolicy(parts)
    if not quiet:
        _report(model)
    return model


def _name_concepts(client: Connection, concepts: FilePath, settings: ImportSettings) -> None:
    if (config := read_config(concepts)) is not None:
        settings.concept_config = config
        return
    try:
        get_model(client, str(concepts))
        settings.concept_model = str(concepts)
    except PolicyLensError as error:
        unknown = error.code in (grpc.StatusCode.NOT_FOUND, grpc.StatusCode.INVALID_ARGUMENT)
        if "@" in str(concepts) or not unknown:
            raise
        settings.concept_game = str(concepts)


def _report(model: Model) -> None:
    """A notebook would show stderr as a warning."""
    about = model.imported
    for line in (*about.understood, *(f"note: {note}" for note in about.notes)):
        print(line, file=sys.stdout if in_notebook() else sys.stderr, flush=True)
