"""What each column of a file was taken for, to show to the user."""

from collections import defaultdict
from collections.abc import Collection

import numpy as np

from policylens_server.errors import InvalidInputError
from policylens_server.traces.columns import (
    AMOUNTS,
    CATEGORY,
    FEATURE,
    UNUSED,
    Columns,
    Layout,
    family,
    lay_out,
)
from policylens_server.traces.table import Column, Table, Text
from policylens_server.traces.trace import ColumnUse

FEW_PARTS = 8  # more numbered columns with one role are listed as one
EXAMPLES = 4


def column_uses(
    table: Table, layout: Layout, categories: Collection[str] = (), amounts: bool = False
) -> tuple[ColumnUse, ...]:
    roles = {c.name: CATEGORY if c.name in categories else FEATURE for c in layout.features}
    for role, columns in layout.roles.items():
        roles |= {c.name: AMOUNTS if amounts and role == "action" else role for c in columns}
    families = defaultdict(list)
    for column in table.columns:
        families[family(column.name)].append(column)
    uses = []
    for name, columns in families.items():
        own = [roles.get(column.name, UNUSED) for column in columns]
        if len(columns) > FEW_PARTS and len(set(own)) == 1:
            uses.append(ColumnUse(name, own[0], len(columns), _example(columns[0])))
        elif name:
            uses += [
                ColumnUse(c.name, r, 1, _example(c)) for c, r in zip(columns, own, strict=True)
            ]
    return tuple(uses)


def likely_uses(table: Table) -> tuple[ColumnUse, ...]:
    """Of a table that need not make a trace."""
    try:
        layout = lay_out(table, Columns(policy_values=1))  # which needs no action
    except InvalidInputError:
        layout = Layout(features=list(table.columns))
    return column_uses(table, layout)


def _example(column: Column) -> str:
    if isinstance(cells := column.cells, Text):
        return ", ".join(cells.labels[code][:20] for code in cells.codes[:EXAMPLES])
    if isinstance(cells, np.ndarray):
        return ", ".join(f"{value:.4g}" for value in cells[:EXAMPLES].astype(float))
    return ""
