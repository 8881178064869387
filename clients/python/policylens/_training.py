"""Calls of TrainingService."""

import shutil
import tempfile
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any, Literal

from policylens._connection import Connection, FilePath, all_pages, final_report, upload_parts
from policylens.v1 import training_pb2 as api
from policylens.v1.jobs_pb2 import Job, Progress
from policylens_common.errors import invalid

CurveFormat = Literal["csv", "svg", "text", "tensorboard"]


def train(
    client: Connection,
    game: str | None = None,
    *,
    config: str | None = None,
    name: str = "",
    steps: int | None = None,
    seed: int | None = None,
    annotations: str = "",
    base_model: str = "",
    request_id: str = "",
) -> Job:
    """Starts training, and returns the job: give its name to `wait`.

    It trains on a `game`, or on the YAML text in `config`. For a game with no built-in config,
    or a config with no `concepts`, the job finds them first.
    `steps` and `seed` replace the config's. The model becomes the next version of `name`.
    `annotations` names an uploaded set to use in place of colour rules, and `base_model` a
    model to train further. A retry with the same `request_id` returns the same job.
    """
    request = api.CreateModelRequest(
        **_source(game, config),
        model_id=name,
        steps=steps,
        seed=seed,
        annotation_set=annotations,
        base_model=base_model,
        request_id=request_id,
    )
    return client._training.CreateModel(request)


def find_concepts(
    client: Connection,
    game: str | None = None,
    *,
    config: str | None = None,
    edits: Iterable[api.ConceptEdit] = (),
    annotations: str = "",
    seed: int = 0,
    on_progress: Callable[[Progress], None] | None = None,
) -> api.ConceptReport:
    """Finds the concepts of the environment `game`, or checks those of the YAML in `config`.

    `edits` rename, merge or drop concepts first. `annotations` names an uploaded set to show
    in place of colour rules. `seed` is the random play's, and `on_progress` is told of each
    stage. The report has a `config` for `train`, `warnings`, and a PNG `picture`.
    """
    request = api.FindConceptsRequest(
        **_source(game, config), edits=edits, annotation_set=annotations, seed=seed
    )
    report: api.ConceptReport = final_report(client._training.FindConcepts(request), on_progress)
    return report


def resume_training(client: Connection, job: str, *, request_id: str = "") -> Job:
    """Starts a new job from the last checkpoint of `job`, which was cancelled or failed.

    A retry with the same `request_id` returns the same job.
    """
    request = api.ResumeTrainingRequest(job=job, request_id=request_id)
    return client._training.ResumeTraining(request)


def curve(client: Connection, name: str, format: CurveFormat = "csv") -> bytes:
    """The learning curve of the model `name`, or of `jobs/{id}`, as a file in `format`."""
    request = api.RenderCurveRequest(name=name)
    request.format = request.Format.Value(f"FORMAT_{format.upper()}")
    return client._training.RenderCurve(request).content


def upload_annotations(
    client: Connection, path: FilePath, *, request_id: str = ""
) -> api.AnnotationSet:
    """Stores the zip or folder at `path`, which holds PNG frames and a COCO file of boxes.

    A retry with the same `request_id` stores no second copy.
    """
    with tempfile.TemporaryDirectory() as scratch:
        if Path(path).is_dir():
            path = shutil.make_archive(f"{scratch}/annotations", "zip", path)
        parts = upload_parts(api.UploadAnnotationSetRequest, path, request_id=request_id)
        return client._training.UploadAnnotationSet(parts)


def get_annotations(client: Connection, name: str) -> api.AnnotationSet:
    """The annotation set `name`, which is `annotationSets/{id}` or its id."""
    return client._training.GetAnnotationSet(api.GetAnnotationSetRequest(name=name))


def list_annotations(client: Connection) -> list[api.AnnotationSet]:
    """Every annotation set."""
    request = api.ListAnnotationSetsRequest()
    return all_pages(client._training.ListAnnotationSets, request, "annotation_sets")


def delete_annotations(client: Connection, name: str) -> None:
    """Deletes the annotation set `name`. Models that were trained on it stay."""
    client._training.DeleteAnnotationSet(api.DeleteAnnotationSetRequest(name=name))


def read_config(source: FilePath) -> str | None:
    """The text of a config's file. None for any other name, such as a game's or a model's."""
    if Path(source).suffix.lower() not in (".yaml", ".yml"):
        return None
    try:
        return Path(source).read_text(encoding="utf-8-sig")
    except UnicodeDecodeError:
        raise invalid(f"{source} is not UTF-8 text: save it as UTF-8") from None


def _source(game: str | None, config: str | None) -> dict[str, Any]:
    return {"game": game} if config is None else {"config": config}
