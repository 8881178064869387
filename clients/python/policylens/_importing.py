"""Imports a policy that was trained elsewhere."""

import shutil
import sys
import tempfile
import zipfile
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import grpc
import numpy as np
from numpy.typing import ArrayLike

from policylens._connection import Connection, FilePath, upload_parts
from policylens._jobs import OnProgress, wait
from policylens._models import get_model
from policylens._onnx_file import read_onnx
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
    states: AnyTrace | np.ndarray | Mapping[str, ArrayLike] | None = None,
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
    """Registers `policy` as the next version of the model `name`, and prints how it was read.

        client.import_policy("policy.onnx", "lander", states="trace.csv")
        client.import_policy(PPO.load("pong.zip"), "theirs", concepts="pong")

    `policy` is an ONNX file, a Stable-Baselines3 model or a torch module. The last two are
    exported here, and checked against the original. A module may need an `example` input
    [1, ...], and a model its `vec_normalize` if it is not attached.

    A policy on feature vectors needs `states`: a trace, read by `columns`, an array
    [steps, ...], or such arrays by input name. It is refused if it plainly does not take the
    trace's actions, unless they are those of an `other_agent`.

    `terms` is a deploy.yaml. The features of a term, an input or a tile cast one vote, unless it
    is among the `open_groups`. `groups` makes other voters: {"legs": ["left_leg", "right_leg"]}.

    A policy on frames needs `concepts`: a model of the same game, or a config from which an
    encoder is trained, with colour rules or `annotations`. `on_progress` follows that job.
    `frame_skip`, `sticky_actions`, `pool_frames` and `sample` say how it plays, and
    `unit_pixels` that it takes floats from 0 to 1. `atari_wrapper` plays an ONNX file as
    Stable-Baselines3's `make_atari_env` would.

    The graph, its names and the trace's actions usually tell what the outputs mean. If not,
    `outputs` is `logits`, `probabilities`, `q-values`, `amounts` or `gaussian`, `action_parts` has
    the number of choices in each part of a MultiDiscrete action, and amounts stay within ±`clip`.
    `predicates`, a YAML spec, and `action_names` [outputs] give sentences their words.
    A retry with the same `request_id` registers no second version. `quiet` prints nothing.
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
        if isinstance(states, Mapping):
            states = _saved(states, folder)
        if isinstance(policy, str | Path):
            graph = read_onnx(Path(policy))
        else:
            from policylens.export import export_policy  # needs torch

            own = None if states is None else sample_states(client, states, columns)
            graph = export_policy(policy, settings, states is None, example, vec_normalize, own)
        upload = folder / "upload"
        upload.write_bytes(graph)
        if states is not None:
            trace = _saved(states, folder) if isinstance(states, np.ndarray) else states
            given, path = stack.enter_context(trace_input(trace, columns))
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
            model = get_model(client, wait(client, job.name, on_progress))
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


def _saved(arrays: Mapping[str, ArrayLike] | np.ndarray, folder: Path) -> Path:
    """As a trace's file."""
    named = arrays if isinstance(arrays, Mapping) else {"obs": arrays}
    with zipfile.ZipFile(path := folder / "states.npz", "w") as archive:
        for name, array in named.items():  # np.savez has keywords of its own
            with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                try:
                    np.save(member, np.asarray(array), allow_pickle=False)
                except ValueError:
                    raise invalid(f"the states' {name!r} is not an array of numbers") from None
    return path


def _report(model: Model) -> None:
    about = model.imported
    for line in (*about.understood, *(f"note: {note}" for note in about.notes)):
        print(line, file=sys.stderr, flush=True)
