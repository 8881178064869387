"""The grammar of predicates. Python's parser reads them; only the forms named here ever run."""

import ast
import difflib
import functools
import math
import re
import unicodedata
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from keyword import iskeyword
from typing import Any

import numpy as np

from policylens_server.analysis.arrays import Mask, States
from policylens_server.errors import InvalidInputError
from policylens_server.traces.table import composed, plain
from policylens_server.traces.trace import Feature

MAX_LENGTH = 1000
MAX_DEPTH = 40

Term = Callable[[States], Any]  # gives a column or a constant

_ARITHMETIC: dict[type, np.ufunc] = {
    ast.Add: np.add,
    ast.Sub: np.subtract,
    ast.Mult: np.multiply,
    ast.Div: np.divide,
    ast.FloorDiv: np.floor_divide,
    ast.Mod: np.mod,
    ast.Pow: np.power,
}
_COMPARISONS: dict[type, np.ufunc] = {
    ast.Lt: np.less,
    ast.LtE: np.less_equal,
    ast.Gt: np.greater,
    ast.GtE: np.greater_equal,
    ast.Eq: np.equal,
    ast.NotEq: np.not_equal,
}
_UNARY: dict[str, np.ufunc] = {"abs": np.abs, "sqrt": np.sqrt, "sin": np.sin, "cos": np.cos}
_FOLDS: dict[str, np.ufunc] = {"min": np.minimum, "max": np.maximum}
_QUOTED = re.compile(r"""'(?:\\.|[^'\\])*'|"(?:\\.|[^"\\])*"|`((?:``|[^`])*)`""")


@dataclass(frozen=True)
class Condition:
    """A parsed predicate."""

    source: str
    features: frozenset[int]
    constants: frozenset[float]  # the numbers it compares with, where its answer may change
    _term: Term

    def __call__(self, states: States) -> Mask:
        with np.errstate(all="ignore"):  # a comparison with 0/0 is simply false
            return np.broadcast_to(self._term(states), len(states))


def parse(source: str, features: Sequence[Feature]) -> Condition:
    root, hidden = read(source)
    compiler = _Compiler(features, hidden)
    term = compiler.condition(root, 0)
    return Condition(source, frozenset(compiler.used), frozenset(compiler.constants), term)


def column_of(name: str, features: Sequence[Feature]) -> int:
    """The feature that a predicate would mean by `name`."""
    return _Compiler(features, {}).known_column(name)


def read(source: str) -> tuple[ast.expr, dict[str, str]]:
    """The syntax tree, and the names in backticks by the aliases that stand for them in it."""
    if len(source) > MAX_LENGTH:
        raise InvalidInputError(f"it is longer than {MAX_LENGTH} characters")
    hidden: dict[str, str] = {}

    def hide(match: re.Match[str]) -> str:
        if match[1] is None:
            return match[0]
        alias = f"__quoted{len(hidden)}__"
        hidden[alias] = match[1].replace("``", "`")
        return f" {alias} "

    try:
        text = _QUOTED.sub(hide, source).replace("\n", " ").strip()
        return ast.parse(text, mode="eval").body, hidden
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        hint = "; write == to compare" if re.search(r"(?<![<>=!])=(?!=)", source) else ""
        raise InvalidInputError(f"{source!r} does not parse{hint}") from None


def quote(name: str) -> str:
    """A feature's name as an expression spells it."""
    if name.isascii() and name.isidentifier() and not iskeyword(name):
        return name
    return "`" + name.replace("`", "``") + "`"


def _apply(function: np.ufunc, *terms: Term) -> Term:
    return lambda states: function(*(term(states) for term in terms))


def _fold(function: np.ufunc, terms: list[Term]) -> Term:
    return lambda states: functools.reduce(function, (term(states) for term in terms))


class _Compiler:
    def __init__(self, features: Sequence[Feature], hidden: dict[str, str]) -> None:
        self.features, self.hidden = features, hidden
        exact = {feature.name: index for index, feature in enumerate(features)}
        # Python's parser folds a bare name such as µ or ﬁll to this form.
        folded = {unicodedata.normalize("NFKC", name): index for name, index in exact.items()}
        labels = {feature.label: index for index, feature in enumerate(features) if feature.label}
        self.columns = labels | folded | exact
        self.used: set[int] = set()
        self.constants: set[float] = set()

    def condition(self, node: ast.expr, depth: int) -> Term:
        self._check(depth)
        match node:
            case ast.BoolOp(op, values):
                join = np.logical_and if isinstance(op, ast.And) else np.logical_or
                return _fold(join, [self.condition(value, depth + 1) for value in values])
            case ast.UnaryOp(ast.Not(), operand):
                return _apply(np.logical_not, self.condition(operand, depth + 1))
            case ast.Compare(left, ops, rights):
                links = zip([left, *rights], ops, rights, strict=False)
                return _fold(np.logical_and, [self._compare(*link, depth + 1) for link in links])
            case ast.Name() | ast.Attribute() | ast.Subscript() | ast.Constant(bool()):
                self.constants.add(0.0)
                return _apply(np.not_equal, self._number(node, depth), lambda _: 0.0)
        self._number(node, depth)
        raise InvalidInputError(f"{self._show(node)} is a number; compare it with something")

    def _compare(self, left: ast.expr, op: ast.cmpop, right: ast.expr, depth: int) -> Term:
        if isinstance(op, ast.In | ast.NotIn):
            if not isinstance(right, ast.List | ast.Tuple | ast.Set) or not right.elts:
                raise InvalidInputError("'in' needs a list, such as [1, 2]")
            options = [self._compare(left, ast.Eq(), item, depth) for item in right.elts]
            among = _fold(np.logical_or, options)
            return among if isinstance(op, ast.In) else _apply(np.logical_not, among)
        if type(op) not in _COMPARISONS:
            raise InvalidInputError("compare with <, <=, >, >=, ==, != or in")
        compare = _COMPARISONS[type(op)]
        if isinstance(op, ast.Eq | ast.NotEq):
            for side, other in ((left, right), (right, left)):
                column = self._column(self._name(side))
                if column is None or not self.features[column].categories:
                    continue
                if isinstance(other, ast.Constant) or self.features[column].numbers is None:
                    return self._compare_category(compare, column, other)
        return _apply(compare, self._number(left, depth), self._number(right, depth))

    def _compare_category(self, compare: np.ufunc, column: int, other: ast.expr) -> Term:
        feature = self.features[column]
        if not isinstance(other, ast.Constant):
            raise InvalidInputError(
                f"{feature.name!r} is a category; compare it with a quoted name, "
                f"such as {feature.categories[0]!r}"
            )
        self.used.add(column)
        # An unknown category matches no step, even a step whose own category is unknown.
        name = composed(str(other.value))
        names = list(map(composed, feature.categories))
        if name not in names and feature.numbers is not None and not isinstance(other.value, str):
            return _apply(compare, self._feature(feature.name), self._number(other, 0))
        code = names.index(name) if name in names else math.nan
        return lambda states: compare(states[:, column], code)

    def _number(self, node: ast.expr, depth: int) -> Term:
        self._check(depth)
        match node:
            case ast.Constant(int() | float() as value) if abs(value) < 1e308:
                self.constants |= {float(value), -float(value)}
                return lambda _: float(value)
            case ast.Name() | ast.Attribute() | ast.Subscript():
                return self._feature(self._name(node))
            case ast.UnaryOp(ast.USub(), operand):
                return _apply(np.negative, self._number(operand, depth + 1))
            case ast.UnaryOp(ast.UAdd(), operand):
                return self._number(operand, depth + 1)
            case ast.BinOp(left, op, right) if type(op) in _ARITHMETIC:
                sides = (self._number(side, depth + 1) for side in (left, right))
                return _apply(_ARITHMETIC[type(op)], *sides)
            case ast.Call(ast.Name(name), [argument], []) if name in _UNARY:
                return _apply(_UNARY[name], self._number(argument, depth + 1))
            case ast.Call(ast.Name(name), [_, _, *_] as arguments, []) if name in _FOLDS:
                return _fold(_FOLDS[name], [self._number(item, depth + 1) for item in arguments])
        raise InvalidInputError(
            f"{self._show(node)} is not allowed here; use features, numbers, arithmetic, "
            f"comparisons, and, or, not, {', '.join([*_UNARY, *_FOLDS])}"
        )

    def known_column(self, name: str) -> int:
        if (column := self._column(name)) is None:
            close = difflib.get_close_matches(name, self.columns, n=1)
            known = ", ".join(map(repr, list(self.columns)[:12]))
            hint = f"did you mean {close[0]!r}?" if close else f"the trace has {known}"
            raise InvalidInputError(f"there is no feature {name!r}; {hint}")
        return column

    def _feature(self, name: str) -> Term:
        if name in ("true", "false") and self._column(name) is None:
            return lambda _: float(name == "true")
        column = self.known_column(name)
        self.used.add(column)
        if not self.features[column].categories:
            return lambda states: states[:, column]
        if (numbers := self.features[column].numbers) is None:
            raise InvalidInputError(f"{name!r} is a category; compare it with ==, != or in")
        by_code = np.append(numbers, math.nan)  # a category that was never met has the code -1
        return lambda states: by_code[states[:, column].astype(np.intp)]

    def _column(self, name: str) -> int | None:
        """`ball_y` also finds a column headed `Ball Y`, unless another reads the same."""
        if name in self.columns or not plain(name):
            return self.columns.get(name)
        alike = {column for known, column in self.columns.items() if plain(known) == plain(name)}
        return alike.pop() if len(alike) == 1 else None

    def _name(self, node: ast.expr) -> str:
        """`obs[0]` and `ball.x` are names too: nothing is ever indexed or looked up."""
        match node:
            case ast.Name(name):
                return self.hidden.get(name, name)
            case ast.Attribute(ast.Name(name), part):
                return f"{name}.{part}"
            case ast.Subscript(ast.Name(name), ast.Constant(int(index))):
                return f"{name}[{index}]"
            case ast.Subscript(ast.Name(name), ast.Tuple(indices)) if all(
                isinstance(index, ast.Constant) for index in indices
            ):
                return f"{name}[{','.join(map(ast.unparse, indices))}]"
            case ast.Attribute() | ast.Subscript():
                raise InvalidInputError("put the feature's name in backticks, as in `a.b.c`")
        return ""

    def _show(self, node: ast.expr) -> str:
        try:
            text = ast.unparse(node)
        except RecursionError:
            return "that"
        for alias, name in self.hidden.items():
            text = text.replace(alias, quote(name))
        return repr(text)

    @staticmethod
    def _check(depth: int) -> None:
        if depth > MAX_DEPTH:
            raise InvalidInputError(f"it is nested more than {MAX_DEPTH} deep")
