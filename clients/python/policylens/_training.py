"""Calls of TrainingService."""

import shutil
import tempfile
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import Any, Literal

import grpc

from policylens._connection import Connection, FilePath, all_pages, final_report, upload_parts
from policylens.v1 import training_pb2 as api
from policylens.v1.jobs_pb2 import Job, Progress
from policylens_common.errors import PolicyLensError, invalid

CurveFormat = Literal["csv", "svg", "text", "tensorboard"]


def train(
    client: Connection,
    game: str | None = None,
    *,
    config: str | None = None,
    edits: Iterable[api.ConceptEdit] = (),
    name: str = "",
    steps: int | None = None,
    seed: int | None = None,
    annotations: str = "",
    base_model: str = "",
    request_id: str = "",
) -> Job:
    """Starts training an agent on frames, and returns the job. Needs the `train` extra.

    Args:
        game: A built-in config's name, or an environment, whose concepts the job then finds.
        config: YAML text, in place of `game`. If it has no `concepts`, the job finds them.
        edits: Rename, merge or drop the config's concepts first.
        name: The model, whose next version the agent becomes.
        steps: Replaces the config's.
        seed: Replaces the config's.
        annotations: An uploaded set, to use in place of colour rules.
        base_model: A model to train further.
        request_id: Makes a repeated call start only one job.

    Example:
        >>> job = client.train("pong", name="my-pong", steps=1_000_000)
        >>> client.wait(job.name)
    """
    if client._temporary:
        raise PolicyLensError(
            grpc.StatusCode.FAILED_PRECONDITION,
            "this client's store is temporary, so the agent and its checkpoints would be lost: "
            'train with policylens.local(store="FOLDER")',
        )
    request = api.CreateModelRequest(
        **_source(game, config),
        edits=edits,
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
    keep: bool = False,
    on_progress: Callable[[Progress], None] | None = None,
) -> api.ConceptReport:
    """Finds the kinds of object in a game's frames.

    The report has a `config` for `train`, `warnings`, and a PNG `picture`.

    Args:
        game: An environment, such as `Boxing`.
        config: YAML text, in place of `game`, whose concepts are checked.
        edits: Rename, merge or drop concepts first.
        annotations: An uploaded set, to show in place of colour rules.
        seed: Of the random play.
        keep: Stores the report, under its `name`.
        on_progress: Is told of each stage.

    Example:
        >>> Path("boxing.png").write_bytes(client.find_concepts("Boxing").picture)
    """
    request = api.FindConceptsRequest(
        **_source(game, config), edits=edits, annotation_set=annotations, seed=seed, keep=keep
    )
    report: api.ConceptReport = final_report(client._training.FindConcepts(request), on_progress)
    return report


def get_concepts(client: Connection, name: str) -> api.ConceptReport:
    """A concept report that was kept.

    Args:
        name: `conceptReports/{id}`.

    Example:
        >>> client.get_concepts(report.name).config
    """
    return client._training.GetConceptReport(api.GetConceptReportRequest(name=name))


def list_concepts(client: Connection) -> list[api.ConceptReport]:
    """The concept reports that were kept, oldest first, and without configs or pictures.

    Example:
        >>> [report.environment for report in client.list_concepts()]
    """
    request = api.ListConceptReportsRequest()
    found = all_pages(client._training.ListConceptReports, request, "concept_reports")
    return sorted(found, key=lambda report: report.create_time.ToNanoseconds())


def delete_concepts(client: Connection, name: str) -> None:
    """Deletes a concept report that was kept.

    Args:
        name: `conceptReports/{id}`.

    Example:
        >>> client.delete_concepts(report.name)
    """
    client._training.DeleteConceptReport(api.DeleteConceptReportRequest(name=name))


def save_concept_draft(client: Connection, name: str, draft: Mapping[str, str]) -> None:
    """Replaces the `draft` of a concept report that was kept.

    Args:
        name: `conceptReports/{id}`.
        draft: What is typed about it and not yet applied, by the field of your form.

    Example:
        >>> client.save_concept_draft(report.name, {"name": "my-boxer"})
    """
    client._training.SaveConceptDraft(api.SaveConceptDraftRequest(name=name, draft=draft))


def resume_training(client: Connection, job: str, *, request_id: str = "") -> Job:
    """Starts a new job from another's last checkpoint.

    Args:
        job: The name of a training job that was cancelled or failed.
        request_id: Makes a repeated call start only one job.

    Example:
        >>> client.wait(client.resume_training(job.name).name)
    """
    request = api.ResumeTrainingRequest(job=job, request_id=request_id)
    return client._training.ResumeTraining(request)


def curve(client: Connection, name: str, format: CurveFormat = "csv") -> bytes:
    """A learning curve, as the bytes of a file.

    Args:
        name: A model, or `jobs/{id}`.
        format: `csv`, `svg`, `text` or `tensorboard`.

    Example:
        >>> Path("curve.svg").write_bytes(client.curve("pong", "svg"))
    """
    request = api.RenderCurveRequest(name=name)
    request.format = request.Format.Value(f"FORMAT_{format.upper()}")
    return client._training.RenderCurve(request).content


def upload_annotations(
    client: Connection, path: FilePath, *, request_id: str = ""
) -> api.AnnotationSet:
    """Stores labelled frames, from which an agent can learn its concepts.

    Args:
        path: A zip or folder that holds PNG frames and a COCO file of boxes.
        request_id: Makes a repeated call store only one copy.

    Example:
        >>> boxes = client.upload_annotations("labelled-frames.zip")
    """
    with tempfile.TemporaryDirectory() as scratch:
        if Path(path).is_dir():
            path = shutil.make_archive(f"{scratch}/annotations", "zip", path)
        parts = upload_parts(api.UploadAnnotationSetRequest, path, request_id=request_id)
        return client._training.UploadAnnotationSet(parts)


def get_annotations(client: Connection, name: str) -> api.AnnotationSet:
    """What a stored annotation set holds.

    Args:
        name: `annotationSets/{id}`, or its id.

    Example:
        >>> client.get_annotations(boxes.name)
    """
    return client._training.GetAnnotationSet(api.GetAnnotationSetRequest(name=name))


def list_annotations(client: Connection) -> list[api.AnnotationSet]:
    """Every annotation set.

    Example:
        >>> [boxes.name for boxes in client.list_annotations()]
    """
    request = api.ListAnnotationSetsRequest()
    return all_pages(client._training.ListAnnotationSets, request, "annotation_sets")


def delete_annotations(client: Connection, name: str) -> None:
    """Deletes an annotation set. Models that were trained on it stay.

    Args:
        name: `annotationSets/{id}`, or its id.

    Example:
        >>> client.delete_annotations(boxes.name)
    """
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
