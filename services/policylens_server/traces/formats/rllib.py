"""RLlib's output: JSON with a batch of steps on each line, or Parquet with a row per step."""

import re
from dataclasses import replace
from typing import Any

from policylens_server.errors import InvalidInputError
from policylens_server.traces.table import Pictures, Table, Text, listing, quote

BATCH = re.compile(r'\s*\{\s*"type":\s*"(Sample|MultiAgent)Batch"')
COMPRESSED = (
    "compressed pickles, which could run code when read; "
    "have RLlib write them with output_compress_columns=[]"
)
LZ4_IN_BASE64 = "BCJNG"
BOOKKEEPING = ("agent_id", "module_id", "weights_seq_no", "action_dist_inputs")


def without_bookkeeping(table: Table) -> Table:
    """Of a Parquet file that RLlib wrote. Any other is left as it is."""
    columns = {column.name: column.cells for column in table.columns}
    if list(columns) == ["item"] and isinstance(columns["item"], Pictures):
        raise InvalidInputError(
            "it holds packed episodes; have RLlib write steps, with output_write_episodes=False "
            "and output_compress_columns=[]"
        )
    for name in ("obs", "actions"):
        cells = columns.get(name)
        if isinstance(cells, Text) and cells.labels[0].startswith(LZ4_IN_BASE64):
            raise InvalidInputError(f"column {quote(name)} holds {COMPRESSED}")
    if not columns.keys() >= {"eps_id", "module_id"}:
        return table
    kept = [column for column in table.columns if (column.source or column.name) not in BOOKKEEPING]
    return replace(table, columns=kept)


def is_batch(record: dict[str, Any]) -> bool:
    return record.get("type") in ("SampleBatch", "MultiAgentBatch")


def steps_of(batch: dict[str, Any], place: str) -> list[dict[str, Any]]:
    if isinstance(policies := batch.get("policy_batches"), dict):
        if len(policies) != 1:
            raise InvalidInputError(
                f"{place}: it has the steps of the policies {listing(policies)}; give those of one"
            )
        ((name, batch),) = policies.items()
    else:
        name = None
    if not isinstance(batch, dict) or not isinstance(batch.get("actions"), list):
        raise InvalidInputError(f"{place}: the batch has no list of actions")
    if isinstance(batch.get("obs"), str):
        raise InvalidInputError(f"{place}: the observations are {COMPRESSED}")
    steps = len(batch["actions"])
    columns = {
        key: cells
        for key, cells in batch.items()
        if key != "infos" and isinstance(cells, list) and len(cells) == steps
    }
    # Agents that share an episode each have their own run of steps in it.
    agents = columns.pop("agent_index", [0] * steps)
    columns["env"] = [f"{name} {agent}" for agent in agents]
    return [dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)]
