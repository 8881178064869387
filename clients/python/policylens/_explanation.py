"""An explained action, as arrays."""

from collections.abc import Collection, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

import grpc
import numpy as np
from numpy.typing import NDArray

from policylens._connection import FilePath
from policylens._explanation_view import draw
from policylens._report import as_json, format_of
from policylens._vote_charts import page
from policylens.v1 import inference_pb2 as api
from policylens_common.errors import PolicyLensError, invalid

Floats = NDArray[np.float32]


def check_asked_for(name: str, fields: Collection[str]) -> None:
    """Raises if a call's `fields` left this one out."""
    if fields and name not in fields:
        raise PolicyLensError(
            grpc.StatusCode.FAILED_PRECONDITION,
            f"{name!r} was not asked for: the call's `fields` gave {sorted(fields)}",
        )


class Explanation:
    """`logits == bias + concept_votes.sum(0)`. The arrays are made when they are first read.

    If the call gave `fields`, reading any other raises PolicyLensError.
    """

    def __init__(self, message: api.Explanation, fields: Collection[str] = ()) -> None:
        self.message, self._fields = message, fields

    def __repr__(self) -> str:
        message = self.message
        return f"<Explanation: {message.reasons.sentence or message.action_name or message.action}>"

    @property
    def action(self) -> Any:
        """What `env.step` takes: an int, or an array [parts] of amounts or of several choices."""
        action, parts = self._field("action"), self.message.action_parts
        if not parts:
            return action
        return np.array(parts, np.float32 if self.message.outputs == "amounts" else np.int64)

    @property
    def action_name(self) -> str:
        return str(self._field("action_name"))

    @property
    def value(self) -> float:
        """The critic's estimate; NaN for an imported policy without one."""
        return float(self._field("value"))

    @property
    def concepts(self) -> tuple[str, ...]:
        """What casts the votes: concepts, or a vector policy's features."""
        return tuple(self._field("source").concepts)

    @property
    def action_names(self) -> tuple[str, ...]:
        return tuple(self._field("source").actions)

    @property
    def model_version(self) -> int:
        return int(self._field("source").model_version)

    @property
    def device(self) -> str:
        """`cpu` or `cuda`."""
        return str(self._field("source").device)

    @property
    def warnings(self) -> list[str]:
        """Empty unless the input is unlike what the model knows."""
        return list(self._field("warnings"))

    @cached_property
    def logits(self) -> Floats:
        """[actions]. For an imported policy, its own outputs, whatever they are."""
        return np.array(self._field("logits"), np.float32)

    @cached_property
    def probabilities(self) -> Floats:
        """[actions]. Q-values give 1 to the best action, and amounts have none."""
        logits = self.logits
        if self.message.outputs:
            return np.array(self.message.probabilities, np.float32)
        odds = np.exp(logits - logits.max())
        probabilities: Floats = odds / odds.sum()
        return probabilities

    @cached_property
    def bias(self) -> Floats:
        """[actions]."""
        return np.array(self._field("bias"), np.float32)

    @cached_property
    def mask(self) -> Floats:
        """[rows, cols], 0 where masked. This and the next two are empty for feature vectors."""
        patches = self._field("patches")
        return self._dense(patches.places, patches.gates)

    @cached_property
    def attention(self) -> Floats:
        """[rows, cols, concepts]."""
        patches = self._field("patches")
        return self._dense(patches.places, patches.attention, len(self.concepts))

    @cached_property
    def votes(self) -> Floats:
        """[rows, cols, actions]."""
        patches = self._field("patches")
        return self._dense(patches.places, patches.votes, len(self.action_names))

    @cached_property
    def concept_votes(self) -> Floats:
        """[concepts, actions]."""
        return np.array(self._field("concept_votes"), np.float32).reshape(len(self.concepts), -1)

    @cached_property
    def standard_errors(self) -> Floats:
        """[concepts, actions], of `concept_votes`; 0 unless an imported policy's are sampled."""
        errors = np.array(self.message.standard_errors or [0], np.float32)
        return np.resize(errors, self.concept_votes.shape)

    @cached_property
    def earlier_masks(self) -> list[Floats]:
        """With `earlier_masks=True`: the mask [rows, cols] of each earlier frame, oldest first."""
        return [self._dense(mask.places, mask.gates) for mask in self._field("earlier_masks")]

    @property
    def reasons(self) -> api.Reasons:
        """With `reasons=True`: why this action and not another, by concept and by object."""
        reasons: api.Reasons = self._field("reasons")
        return reasons

    @property
    def sentence(self) -> str:
        """With `reasons=True`."""
        return self.reasons.sentence

    @property
    def smallest_change(self) -> api.FeatureChange | None:
        """With `smallest_change=True`: the least change to one feature that changes the action."""
        change: api.FeatureChange = self._field("smallest_change")
        return change if self.message.HasField("smallest_change") else None

    @property
    def features(self) -> dict[str, float]:
        """With `features=True`: what the agent saw, as a row of a trace."""
        return {feature.name: feature.value for feature in self._field("features")}

    @property
    def overlay(self) -> bytes:
        """With `overlay=True`: a PNG."""
        return bytes(self._field("overlay"))

    def save(self, path: FilePath) -> None:
        """Writes what a notebook shows as a page, the `overlay`, or the whole message.

        Args:
            path: Ends in .html, .png or .json.

        Example:
            >>> client.explain("lander", frame.iloc[40], reasons=True).save("why.html")
        """
        format = format_of(path, {".html": "html", ".png": "png", ".json": "json"})
        if format == "png" and not self.message.overlay:
            raise invalid(f"{path}: a picture needs `overlay=True`, and a model that reads frames")
        if format == "html":
            Path(path).write_bytes(page(self._repr_html_()))
        else:
            Path(path).write_bytes(self.overlay if format == "png" else as_json(self.message))

    def _repr_html_(self) -> str:
        return draw(self.message)

    def _field(self, name: str) -> Any:
        check_asked_for(name, self._fields)
        return getattr(self.message, name)

    def _dense(self, places: Sequence[int], values: Sequence[float], *depth: int) -> Floats:
        source = self.message.source
        dense = np.zeros((source.rows * source.columns, *depth), np.float32)
        dense[list(places)] = np.reshape(values, (len(places), *depth))
        return dense.reshape(source.rows, source.columns, *depth)
