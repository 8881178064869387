"""The explained actions of many games or rows, as arrays."""

from collections.abc import Collection, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any, NoReturn, overload

import numpy as np
from numpy.typing import NDArray

from policylens._connection import FilePath
from policylens._explanation import Explanation, Floats, check_asked_for
from policylens._report import format_of
from policylens._vote_charts import Votes, figure, grid, page
from policylens.v1 import inference_pb2 as api
from policylens_common.errors import PolicyLensError, invalid


class Explanations(Sequence[Explanation]):
    """An Explanation for each game or row. The attributes give all at once, and are far quicker.

    `errors` has the games whose frames were refused. Such a game has an action of -1 and NaN for
    its votes, and reading its own Explanation raises its error.
    """

    def __init__(
        self, message: api.Explanations, fields: Collection[str] = (), index: Any = None
    ) -> None:
        self._index = index  # the labels of a table's rows
        self.message, self._fields, self._count = message, fields, len(message.actions) // 4
        self._columns: dict[str, NDArray[Any]] = {}
        self.errors = {
            game: PolicyLensError.from_status(why) for game, why in message.errors.items()
        }

    def __len__(self) -> int:
        return self._count

    def __repr__(self) -> str:
        if self._index is not None:
            return f"<Explanations: {len(self):,} rows>"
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

    def to_frame(self) -> Any:
        """The votes as a pandas DataFrame, with the rows' own index. Needs pandas.

        Its columns have two levels: an action, and then each voter and last `(bias)`. So an
        action's columns add up to its logit, or to its amount.

        Example:
            >>> votes = client.explain_rows("lander", frame.iloc[:200]).to_frame()
            >>> votes["fire main engine"].abs().mean()
        """
        import pandas

        table = np.concatenate([self.concept_votes, self.bias[:, None]], 1).transpose(0, 2, 1)
        levels = [self.action_names, [*self.concepts, "(bias)"]]
        columns = pandas.MultiIndex.from_product(levels, names=["action", "voter"])
        return pandas.DataFrame(table.reshape(len(self), -1), self._index, columns)

    def to_shap(self, action: str | int | None = None) -> Any:
        """The votes as a `shap.Explanation`, for shap's own plots. Needs shap.

        Args:
            action: The name or number of one output, which gives values [rows, voters]. By
                default they are [rows, voters, actions], unless there is only one output.

        Example:
            >>> many = client.explain_rows("lander", frame.iloc[:200])
            >>> shap.plots.beeswarm(many.to_shap("fire main engine"), show=False)
        """
        import shap

        names = self.action_names
        if action is None and len(names) == 1:
            action = 0
        if action is not None and action not in (*names, *range(len(names))):
            raise invalid(f"there is no action {action!r}; there are {', '.join(names)}")
        own: Any = names.index(action) if isinstance(action, str) else action
        own = slice(None) if own is None else own
        return shap.Explanation(
            self.concept_votes[..., own].astype(np.float64),
            base_values=self.bias[..., own].astype(np.float64),
            data=self._voters_values(),
            feature_names=list(self.concepts),
            output_names=list(names) if action is None else None,
        )

    def save(self, path: FilePath) -> None:
        """Writes what a notebook shows as a page, or the arrays.

        Args:
            path: Ends in .html, or in .npz for `actions`, `logits`, `bias`, `concept_votes`,
                `concepts` and `action_names`.

        Example:
            >>> client.explain_rows("lander", frame.iloc[:200]).save("votes.npz")
        """
        if format_of(path, {".html": "html", ".npz": "npz"}) == "html":
            Path(path).write_bytes(page(self._repr_html_()))
            return
        names = ("actions", "logits", "bias", "concept_votes", "concepts", "action_names")
        arrays = {name: getattr(self, name) for name in names}
        with Path(path).open("wb") as file:
            np.savez(file, **arrays)

    def _repr_html_(self) -> str:
        answered = [game for game in range(len(self)) if game not in self.errors]
        if not (answered and self.message.concept_votes):
            return figure([repr(self)], "", [])
        sizes = np.abs(np.nan_to_num(self.concept_votes[answered])).mean(0)
        # Amounts have units of their own, but the scores of a choice share a scale.
        own_units = self.message.rest and self[answered[0]].message.outputs == "amounts"
        scales = sizes.max(0) if own_units else np.ones(len(self.action_names))
        votes = Votes(self.concepts, {}, self.action_names, sizes, np.where(scales, scales, 1))
        heading = f"The mean size of each vote, over {len(answered):,} decisions"
        return figure([heading], grid(votes, {}, signed=False), [])

    def _voters_values(self) -> NDArray[np.float64] | None:
        """[games, concepts]: NaN for a voter that is not one feature, and None if none is."""
        values = np.full((len(self), len(self.concepts)), np.nan)
        for game, rest in self.message.rest.items():
            named = {feature.name: feature.value for feature in rest.features}
            values[game] = [named.get(concept, np.nan) for concept in self.concepts]
        return None if np.isnan(values).all() else values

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

    def _repr_html_(self) -> str:
        return figure([f"Refused: {self._error}"], "", [])

    def _field(self, name: str) -> NoReturn:
        raise self._error
