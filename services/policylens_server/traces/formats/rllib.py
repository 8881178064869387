"""RLlib's JSON output: a batch of steps on each line, as a list for each column."""

import re
from typing import Any

from policylens_server.errors import InvalidInputError
from policylens_server.traces.table import listing

BATCH = re.compile(r'\s*\{\s*"type":\s*"(Sample|MultiAgent)Batch"')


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
        raise InvalidInputError(
            f"{place}: the observations are compressed pickles, which could run code when read; "
            "have RLlib write them with output_compress_columns=[]"
        )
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
