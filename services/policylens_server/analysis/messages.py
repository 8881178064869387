"""A trace's features and actions, to and from their messages."""

from collections.abc import Sequence

import numpy as np

from policylens.v1 import summary_pb2 as pb
from policylens_server.analysis.arrays import Rows, ranked_shares
from policylens_server.traces.trace import Action, Feature


def features_of(messages: Sequence[pb.StateFeature]) -> tuple[Feature, ...]:
    return tuple(Feature(m.name, tuple(m.categories), m.label) for m in messages)


def feature_messages(features: Sequence[Feature]) -> list[pb.StateFeature]:
    return [pb.StateFeature(name=f.name, categories=f.categories, label=f.label) for f in features]


def action_shares(codes: Rows, table: Sequence[Action]) -> list[pb.ActionShare]:
    """How often each action occurs among `codes`, commonest first."""
    shares = ranked_shares(np.bincount(codes))
    return [pb.ActionShare(action=table[code].number, share=share) for code, share in shares]


def action_messages(actions: Sequence[Action]) -> list[pb.AgentAction]:
    return [pb.AgentAction(number=action.number, name=action.name) for action in actions]
