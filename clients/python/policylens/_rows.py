"""Explains many rows of a table in one call."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from itertools import groupby
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from policylens._connection import Connection
from policylens._explanations import Explanations
from policylens._frames import Frame, whole
from policylens._inference import explain_options
from policylens._many import ManyStream
from policylens._models import get_model, pinned
from policylens._progress import given_or_shown, stage_progress
from policylens._tables import Table, is_frame, is_table, rows_of
from policylens.v1 import inference_pb2 as api
from policylens.v1.jobs_pb2 import Progress
from policylens.v1.models_pb2 import Model
from policylens_common.errors import PolicyLensError, invalid

ROWS_A_STEP = 32  # of a policy with no memory
Step = tuple[list[int], bool]  # some rows, and whether each starts an episode


def explain_rows(
    client: Connection,
    model: str,
    rows: Table | Sequence[Frame],
    *,
    episodes: ArrayLike | None = None,
    action_masks: ArrayLike | None = None,
    fields: Sequence[str] = (),
    sample: bool = False,
    seed: int | None = None,
    earlier_masks: bool = False,
    reasons: bool = False,
    features: bool = False,
    overlay: bool = False,
    foil: int | None = None,
    smallest_change: bool = False,
    on_progress: Callable[[Progress], None] | None = None,
) -> Explanations:
    """The decisions of `model` on all of `rows`, as arrays with the rows' axis first.

    The other options are those of `explain`.

    Args:
        model: Such as `lander`, or `lander@2` to pin a version.
        rows: A DataFrame or a dictionary of arrays [rows, ...], whose columns are read by name.
            Or an array: states [rows, features], or frames uint8 [rows, H, W, 3].
        episodes: [rows]: each row's episode, for a model that remembers. Each episode's rows must
            be whole from its start, and in order. By default a table's column `episode`; an
            array is one episode.
        action_masks: bool [rows, actions]: which actions an imported policy may take.
        on_progress: Is told how many rows are done.

    Example:
        >>> many = client.explain_rows("lander", frame.iloc[:200])
        >>> many.concept_votes.shape  # [rows, features, actions]
        (200, 8, 4)
    """
    if not (is_table(rows) or isinstance(rows, list | tuple)):
        kind = type(rows).__name__
        raise invalid(f"rows must be a DataFrame, an array or a dictionary of arrays, not a {kind}")
    found, listed = get_model(client, model), rows_of(rows)
    if not len(listed):
        raise invalid("there are no rows to explain")
    if found.imported.features and np.ndim(listed[0]) > 1:  # each in its own shape, such as 5 × 5
        listed = [whole(row).features for row in listed]
    masks = None if action_masks is None else np.asarray(action_masks)
    if masks is not None and masks.shape[:1] != (len(listed),):
        raise invalid(f"action_masks must have an entry for each of {len(listed):,} rows")
    names = {feature.name for feature in found.imported.features}
    features |= not fields and not names.isdisjoint(found.concepts)  # shap's plots colour by them
    options = explain_options(
        fields, sample, seed, earlier_masks, reasons, features, overlay, foil, smallest_change
    )
    index: Any = rows.index if is_frame(rows) else range(len(listed))  # type: ignore[union-attr]
    steps = _steps(found, rows, len(listed), episodes)
    replies: dict[int, api.Explanations] = {}  # by their first row
    done = 0
    with given_or_shown(on_progress, stage_progress) as tell:
        for games, alike in groupby(steps, lambda step: len(step[0])):
            opening = api.StreamManyRequest(model=pinned(found), games=games, options=options)
            with ManyStream(client._inference, opening) as stream:
                for own, start in alike:
                    allowed = None if masks is None else masks[own]
                    step = stream.explain([listed[row] for row in own], [start] * games, allowed)
                    for game, error in sorted(step.errors.items()):
                        raise PolicyLensError(error.code, f"row {index[own[game]]}: {error}")
                    replies[own[0]], done = step.message, done + games
                    if tell:
                        tell(Progress(stage="explaining", done=done, total=len(listed)))
            if options.HasField("seed"):  # or the next stream would repeat the draws
                options.seed ^= 1 << 32
    joined = _joined([replies[row] for row in sorted(replies)])
    return Explanations(joined, options.read_mask.paths, index)


def _steps(model: Model, rows: Any, count: int, episodes: ArrayLike | None) -> Iterator[Step]:
    if not (model.imported.recurrent or model.history > 1):
        for first in range(0, count, ROWS_A_STEP):
            yield list(range(first, min(first + ROWS_A_STEP, count))), True
        return
    if episodes is None and (is_frame(rows) or isinstance(rows, Mapping)):
        if "episode" not in rows:
            raise invalid(
                f"{model.name} remembers earlier steps, and the table has no column `episode`: "
                "give each row's episode as `episodes`, or 0 if all are of one"
            )
        episodes = rows["episode"]
    labels = np.asarray(0 if episodes is None else episodes)
    if labels.shape not in ((), (count,)):
        raise invalid(f"episodes must have an entry for each of {count:,} rows")
    by_episode: dict[Any, list[int]] = {}
    for row, label in enumerate(np.broadcast_to(labels, count).tolist()):
        by_episode.setdefault(label, []).append(row)
    for own in by_episode.values():
        yield from (([row], row == own[0]) for row in own)


def _joined(replies: Sequence[api.Explanations]) -> api.Explanations:
    """Each packed array has the games' axis first, so their bytes follow one another."""
    joined = api.Explanations(source=replies[0].source)
    for field in joined.DESCRIPTOR.fields:
        if field.type == field.TYPE_BYTES:
            setattr(joined, field.name, b"".join(getattr(one, field.name) for one in replies))
    first = 0
    for reply in replies:
        for game, rest in reply.rest.items():
            joined.rest[first + game].CopyFrom(rest)
        first += len(Explanations(reply))
    return joined
