"""Whether a model's graph is served by its quick parts."""

from unittest.mock import patch

import numpy as np

from policylens_server.models.contract import grid_of, split
from policylens_server.policies.sct.deciders import SlotDecider, open_decider
from policylens_server.policies.sessions import Runtime, Session


def assert_runs_by_slots(model, graph):
    """With one patch kept, a step is one run of `find` and one of `decide`, on few slots."""
    decider = open_decider(model, split(graph)[1], Runtime())
    assert isinstance(decider, SlotDecider)  # so its parts agree with the whole
    tokens = np.full((1, grid_of(model).size, 4 + len(model.concepts)), -1, np.float32)
    tokens[0, 5] = 1
    with patch.object(Session, "run", autospec=True, side_effect=Session.run) as run:
        decision = decider.decide([decider.find(tokens)] * model.history)
    assert decision.seen.places[0, -1, 0] == 5 and decision.seen.gates[0, -1].sum() == 1
    find, decide = (call.args[1:] for call in run.call_args_list)
    few = min(model.keep, 8 if model.keep <= 48 else 16)
    assert find[0].shape[1] == few and (1, few, 2) in [array.shape for array in decide]  # centres
