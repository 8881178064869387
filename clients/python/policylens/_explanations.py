"""The explained actions of a vector environment's step, as arrays."""

from collections.abc import Collection, Sequence
from functools import cached_property
from typing import Any, NoReturn, overload

import numpy as np
from numpy.typing import NDArray

from policylens._explanation import Explanation, Floats, check_asked_for
from policylens.v1 import inference_pb2 as api
from policylens_common.errors import PolicyLensError


class Explanations(Sequence[Explanation]):
    """An Explanation for each game. The attributes give all the games at once, and are far quicker.

    `errors` has the games whose frames were refused. Such a game has an action of -1 and NaN for
    its votes, and reading its own Explanation raises its error.
    """

    def __init__(self, message: api.Explanations, fields: Collection[str] = ()) -> None:
        self.message, self._fields, self._count = message, fields, len(message.actions) // 4
        self._columns: dict[str, NDArray[Any]] = {}
        self.errors = {
            game: PolicyLensError.from_status(why) for game, why in message.errors.items()
        }

    def __len__(self) -> int:
        return self._count

    def __repr__(self) -> str:
        return f"<Explanations: {len(self)} games, {len(self.errors)} refused>"

    @overload
    def __getitem__(self, index: int) -> Explanation: ...

    @overload
    def __getitem__(self, index: slice) -> list[Explanation]: ...

    def __getitem__(self, index: int | slice) -> Explanation | list[Explanation]:
        games = range(len(self))[index]
        return list(map(self._of_game, games)) if isinstance(games, range) else self._of_game(games)

    @cached_property
    def actions(self) -> NDArray[Any]:
        """What `envs.step` takes: [games], or [games, parts] of amounts or of several choices."""
        check_asked_for("action", self._fields)
        rest = self.message.rest
        some = next(iter(rest.values()), None)
        if some is None or not some.action_parts:
            return self._column("actions").astype(np.int64)
        amounts = some.outputs == "amounts"
        shape = len(self), len(some.action_parts)
        parts = np.full(shape, np.nan if amounts else -1, np.float32 if amounts else np.int64)
        for game, one in rest.items():
            parts[game] = one.action_parts
        return parts

    @property
    def concepts(self) -> tuple[str, ...]:
        """What casts the votes: concepts, or a vector policy's features."""
        return tuple(self.message.source.concepts)

    @property
    def action_names(self) -> tuple[str, ...]:
        return tuple(self.message.source.actions)

    @property
    def model_version(self) -> int:
        return self.message.source.model_version

    @property
    def warnings(self) -> dict[int, list[str]]:
        """By game, for those whose input is unlike what the model knows."""
        check_asked_for("warnings", self._fields)
        rest = self.message.rest
        return {game: list(rest[game].warnings) for game in sorted(rest) if rest[game].warnings}

    @property
    def values(self) -> Floats:
        """[games]."""
        check_asked_for("value", self._fields)
        return self._column("values")

    @property
    def logits(self) -> Floats:
        """[games, actions]."""
        return self._term("logits")

    @property
    def bias(self) -> Floats:
        """[games, actions]."""
        return self._term("bias")

    @property
    def concept_votes(self) -> Floats:
        """[games, concepts, actions]."""
        return self._term("concept_votes").reshape(len(self), len(self.concepts), -1)

    @cached_property
    def masks(self) -> Floats:
        """[games, rows, cols]. This and the next two are empty for feature vectors."""
        return self._dense("gates")

    @cached_property
    def attention(self) -> Floats:
        """[games, rows, cols, concepts]."""
        return self._dense("attention", len(self.concepts))

    @cached_property
    def votes(self) -> Floats:
        """[games, rows, cols, actions]."""
        return self._dense("votes", len(self.action_names))

    def _column(self, name: str) -> NDArray[Any]:
        if name not in self._columns:
            kind = "<i4" if name in ("actions", "patch_counts", "places") else "<f4"
            self._columns[name] = np.frombuffer(getattr(self.message, name), kind).copy()
        return self._columns[name]

    def _term(self, name: str) -> Floats:
        check_asked_for(name, self._fields)
        return self._column(name).reshape(len(self), -1)

    def _dense(self, name: str, *depth: int) -> Floats:
        check_asked_for("patches", self._fields)
        source, places = self.message.source, self._column("places")
        dense = np.zeros((len(self), source.rows * source.columns, *depth), np.float32)
        games = np.arange(len(self)).repeat(self._column("patch_counts"))
        dense[games, places] = self._column(name).reshape(len(places), *depth)
        return dense.reshape(len(self), source.rows, source.columns, *depth)

    def _of_game(self, game: int) -> Explanation:
        if game in self.errors:
            return _Refused(self.errors[game])
        source, action = self.message.source, int(self._column("actions")[game])
        one = api.Explanation(action=action, action_name=source.actions[action], source=source)
        if game in self.message.rest:
            one.MergeFrom(self.message.rest[game])
        if len(values := self._column("values")):
            one.value = values[game]
        for name in ("logits", "bias", "concept_votes"):
            getattr(one, name).extend(self._column(name).reshape(len(self), -1)[game].tolist())
        if source.rows and len(counts := self._column("patch_counts")):
            start, count = int(counts[:game].sum()), int(counts[game])
            depths = {"attention": len(source.concepts), "votes": len(source.actions)}
            for name, depth in ({"places": 1, "gates": 1} | depths).items():
                own = self._column(name)[start * depth : (start + count) * depth]
                getattr(one.patches, name).extend(own.tolist())
        return Explanation(one, self._fields)


class _Refused(Explanation):
    def __init__(self, error: PolicyLensError) -> None:
        super().__init__(api.Explanation())
        self._error = error

    def __repr__(self) -> str:
        return f"<Explanation: refused, since {self._error}>"

    def _field(self, name: str) -> NoReturn:
        raise self._error
