"""Draws votes as HTML with no script, in colours that suit a notebook's light or dark theme."""

import base64
from collections.abc import Iterable, Mapping, Sequence
from html import escape
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from policylens_common.display import vote_decimals, vote_text
from policylens_common.state_display import largest_voters

FOR, AGAINST = "43, 131, 198", "213, 94, 0"  # Okabe and Ito's blue and vermilion
# A notebook's own styles would stripe the rows, and align every cell to the right.
CELL = "padding: 2px 8px; border: 0; text-align: {}; white-space: nowrap;"
ROW = '<tr style="background: none; border: 0">'


class Votes(NamedTuple):
    voters: Sequence[str]
    values: Mapping[str, float]  # of the voters that are one feature
    columns: Sequence[str]  # what each is a vote for
    votes: NDArray[np.floating]  # [voters, columns]
    scales: NDArray[np.floating]  # [columns]: the size of a large vote

    def rows(self) -> list[tuple[str, NDArray[np.floating]]]:
        """The largest voters, strongest first and as HTML, and then all the others as one."""
        sizes = np.abs(self.votes / self.scales).sum(1)
        shown = sorted(largest_voters(sizes.tolist()), key=lambda voter: -sizes[voter])
        rows = [(self._label(self.voters[voter]), self.votes[voter]) for voter in shown]
        if others := len(self.voters) - len(shown):
            rows.append((f"{others:,} others", np.delete(self.votes, shown, 0).sum(0)))
        return rows

    def _label(self, voter: str) -> str:
        value = self.values.get(voter, np.nan)
        return escape(voter) + ("" if np.isnan(value) else _quiet(f" = {value:.4g}"))


def bars(votes: Votes, sides: tuple[str, str], bias: tuple[str, float]) -> str:
    """One column of votes, as bars to either side of a line."""
    rows = [(label, float(vote)) for label, (vote,) in votes.rows()]
    rows.append((_quiet(escape(bias[0])), bias[1]))
    reach = max((abs(vote) for _, vote in rows if np.isfinite(vote)), default=0) or 1
    decimals = vote_decimals(vote for _, vote in rows)

    def bar(vote: float, colour: str, side: str) -> str:
        width = 170 * float(np.clip(np.nan_to_num(vote / reach), 0, 1))
        style = f"float: {side}; width: {width:.0f}px; height: 14px; background: rgb({colour})"
        return f'<div style="{style}"></div>'

    half = "padding: 2px 0; border: 0; width: 170px; vertical-align: middle;"
    head = [_cell(""), _cell(_quiet(escape(sides[0]))), _cell(_quiet(escape(sides[1])), "left")]
    body = [
        [
            _cell(label),
            f'<td style="{half} border-right: 1px solid gray">{bar(-vote, AGAINST, "right")}</td>',
            f'<td style="{half}">{bar(vote, FOR, "left")}</td>',
            _cell(vote_text(vote, decimals)),
        ]
        for label, vote in rows
    ]
    return _table([head, *body])


def grid(votes: Votes, totals: Mapping[str, NDArray[np.floating]], signed: bool = True) -> str:
    """Voters against columns, shaded by size. `totals` are further rows, with no shading."""
    rows = votes.rows()
    strongest = max((np.abs(row / votes.scales).max() for _, row in rows), default=0) or 1
    decimals = [vote_decimals(column.tolist()) for column in votes.votes.T]

    def number(vote: float, column: int) -> str:
        return vote_text(float(vote), decimals[column]).removeprefix("" if signed else "+")

    def shaded(vote: float, column: int) -> str:
        strength = 0.7 * abs(vote) / votes.scales[column] / strongest
        colour = f"rgba({FOR if vote > 0 else AGAINST}, {np.nan_to_num(strength):.2f})"
        return _cell(number(vote, column), style=f"background: {colour}")

    head = [_cell(_quiet(escape(name)), style="white-space: normal") for name in votes.columns]
    lines = [[_cell(""), *head]]
    for label, row in rows:
        lines.append([_cell(label), *(shaded(vote, n) for n, vote in enumerate(row))])
    for label, row in totals.items():
        cells = [escape(label), *(number(total, n) for n, total in enumerate(row))]
        lines.append([_cell(_quiet(text)) for text in cells])
    return _table(lines)


def picture(png: bytes) -> str:
    source = f"data:image/png;base64,{base64.b64encode(png).decode()}"
    return f'<img src="{source}" alt="What the agent saw, and its votes" style="max-width: 100%">'


def figure(headings: Iterable[str], drawing: str, remarks: Iterable[str]) -> str:
    """The classes keep Jupyter from reading a name with dollar signs as a formula."""
    above = "".join(f"<div><b>{escape(line)}</b></div>" for line in headings)
    below = "".join(f"<div>{escape(line)}</div>" for line in remarks if line)
    return (
        '<div class="tex2jax_ignore mathjax_ignore" style="font: 14px/1.5 system-ui, sans-serif">'
        f'{above}<div style="margin: 6px 0; overflow-x: auto">{drawing}</div>{below}</div>'
    )


def page(drawn: str) -> bytes:
    """A figure as a file of its own."""
    return (
        '<!doctype html><html lang="en"><meta charset="utf-8"><title>Votes · PolicyLens</title>'
        f'<meta name="color-scheme" content="light dark"><body>{drawn}</body></html>\n'
    ).encode()


def _table(rows: Iterable[Iterable[str]]) -> str:
    style = "border-collapse: collapse; margin: 0; font-size: 13px; table-layout: auto"
    return f'<table style="{style}">{"".join(ROW + "".join(row) + "</tr>" for row in rows)}</table>'


def _cell(content: str, align: str = "right", style: str = "") -> str:
    return f'<td style="{CELL.format(align)} {style}">{content}</td>'


def _quiet(content: str) -> str:
    return f'<span style="opacity: 0.7">{content}</span>'
