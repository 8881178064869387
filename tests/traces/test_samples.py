from importlib.resources import files
from pathlib import Path

import numpy as np
import pytest

from policylens_server.traces.trace import Ending

SAMPLES = Path(str(files("policylens_cli"))) / "samples"
# Well above random play, and a little below what each agent scores.
LEAST_RETURN = {
    "blackjack": -0.15,
    "cliffwalking": -17,
    "cartpole": 195,
    "mountaincar": -125,
    "lunarlander": 200,
}


@pytest.mark.parametrize("algorithm", ["ppo", "dqn"])
@pytest.mark.parametrize("task", LEAST_RETURN)
def test_a_sample_holds_whole_episodes_of_a_competent_agent(read, task, algorithm):
    path = SAMPLES / f"{task}-{algorithm}.csv"
    trace = read(path)
    assert path.stat().st_size < 160_000
    assert trace.notes == ()
    assert (trace.probabilities if algorithm == "ppo" else trace.q_values) is not None
    assert path.read_text().endswith((",1,0\n", ",0,1\n"))
    episodes = np.count_nonzero(trace.endings != Ending.CONTINUES)
    assert trace.rewards.sum() / episodes >= LEAST_RETURN[task]
