"""What the Recorder writes, as the readers read it."""

import copy
import csv
import multiprocessing
import os
import runpy
import subprocess
import sys
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest
from gymnasium import spaces
from gymnasium.utils.env_checker import check_env
from gymnasium.vector import AutoresetMode

from policylens.recorder import Recorder
from policylens_server.analysis.expressions import parse
from policylens_server.traces import stored
from policylens_server.traces.align import align
from policylens_server.traces.trace import Action, Ending, Feature

EXAMPLES = Path(__file__).parents[2] / "examples"


class Countdown(gym.Env):
    """Shows its length and the steps taken. Even lengths terminate, and odd ones are truncated."""

    observation_space = spaces.Box(0, 9, (2,))
    action_space = spaces.Discrete(2)

    def __init__(self, length):
        self.state = np.array([length, 0], np.float32)  # one buffer, as some environments keep

    def reset(self, *, seed=None, options=None):
        self.state[1] = 0
        return self.state, {}

    def step(self, action):
        self.state[1] += 1
        length, taken = self.state.tolist()
        over = taken == length
        return self.state, 10 * taken, over and length % 2 == 0, over and length % 2 == 1, {}


class Fixed(gym.Env):
    def __init__(self, space, observation, actions=None):
        self.observation_space, self.observation = space, observation
        self.action_space = actions or spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        return self.observation, {}

    def step(self, action):
        return self.observation, 0.0, False, False, {}


@pytest.mark.parametrize("name", ["trace.csv", "trace.tsv", "trace.npz"])
def test_each_row_holds_the_state_in_which_the_action_was_chosen(read, tmp_path, name):
    names = {"feature_names": ["length", "value"], "action_names": ["wait", "go"]}
    with Recorder(Countdown(2), tmp_path / "new" / name, **names) as env:
        env.reset()
        env.step(1, value=0.1, probabilities=[0.25, 0.75], q_values=np.array([[1, 2]]))
        env.reset()  # cuts the episode short
        env.step(0, value=np.float32(3), probabilities=[1, 0], q_values=[3, 4])
        env.step(np.array(1), value=[4], probabilities=[0, 1], q_values=[5, 6])
    trace = read(tmp_path / "new" / name)
    assert trace.features == (Feature("length"), Feature("value"))
    assert trace.states.tolist() == [[2, 0], [2, 0], [2, 1]]
    assert trace.action_table == (Action(0, "wait"), Action(1, "go"))
    assert trace.actions.tolist() == [1, 0, 1]
    assert (trace.rewards.tolist(), trace.values.tolist()) == ([10, 10, 20], [0.1, 3, 4])
    assert trace.probabilities.tolist() == [[0.25, 0.75], [1, 0], [0, 1]]
    assert trace.q_values.tolist() == [[1, 2], [3, 4], [5, 6]]
    assert trace.endings.tolist() == [Ending.TRUNCATED, Ending.CONTINUES, Ending.TERMINATED]
    assert trace.notes == ()


@pytest.mark.parametrize("mode", AutoresetMode)
def test_vector_environments_in_each_autoreset_mode(read, tmp_path, mode):
    makers = [lambda: Countdown(2), lambda: Countdown(3)]
    copies = gym.vector.SyncVectorEnv(makers, copy=False, autoreset_mode=mode)
    with Recorder(copies, path := tmp_path / "trace.csv") as env:
        states, _ = env.reset()
        for _ in range(8 if mode is AutoresetMode.NEXT_STEP else 6):
            states, _, *ends, _ = env.step(states[:, 1].astype(int) % 2, value=states.sum(axis=1))
            if mode is AutoresetMode.DISABLED and np.any(ends):
                states, _ = env.reset(options={"reset_mask": np.logical_or(*ends)})
    trace = read(path)
    short, long = [[2, 0], [2, 1]], [[3, 0], [3, 1], [3, 2]]
    assert trace.states.tolist() == short + long + short + long + short
    assert trace.endings.tolist() == [0, 1, 0, 0, 2, 0, 1, 0, 0, 2, 0, 1]
    assert trace.actions.tolist() == (trace.states[:, 1] % 2).tolist()
    assert trace.values.tolist() == trace.states.sum(axis=1).tolist()
    assert trace.rewards.tolist() == (10 * trace.states[:, 1] + 10).tolist()


def test_the_step_that_an_autoreset_wrapper_takes_is_left_out(read, tmp_path):
    with Recorder(gym.wrappers.Autoreset(Countdown(2)), path := tmp_path / "trace.csv") as env:
        env.reset()
        for _ in range(5):
            env.step(0)
    assert read(path).states[:, 1].tolist() == [0, 1, 0, 1]


BOX, FIVE = spaces.Box(0, 9, (2,)), spaces.Discrete(5)


@pytest.mark.parametrize("vector", [False, True])
@pytest.mark.parametrize(
    ("space", "observation", "expected"),
    [
        (FIVE, 3, {"obs_0": 3}),
        (spaces.Tuple([FIVE, BOX]), (3, np.float32([1, 2])), {"obs_0": 3, "obs_1": 1, "obs_2": 2}),
        (spaces.Box(0, 9, (1, 2)), np.float32([[1, 2]]), {"obs_0": 1, "obs_1": 2}),
        (
            spaces.Dict({"ball": BOX, "step": spaces.Dict({"size": FIVE})}),
            {"step": {"size": 4}, "ball": np.float32([1, 2])},
            {"ball_0": 1, "ball_1": 2, "step_size": 4},
        ),
    ],
)
def test_kinds_of_observation(read, tmp_path, vector, space, observation, expected):
    env = Fixed(space, observation)
    env = gym.vector.SyncVectorEnv([lambda single=env: single]) if vector else env
    with Recorder(env, path := tmp_path / "trace.csv") as env:
        env.reset()
        env.step([1] if vector else 1)
    trace = read(path)
    assert [feature.name for feature in trace.features] == list(expected)
    assert trace.states.tolist() == [list(expected.values())]


@pytest.mark.parametrize("name", ["trace.csv", "trace.npz"])
def test_the_trace_keeps_categories_and_places_in_arrays(read, tmp_path, name):
    image = np.zeros((7, 7, 3), np.uint8)
    image[3, 5, 0] = 1
    space = spaces.Dict(facing=spaces.Discrete(3, start=-1), image=spaces.Box(0, 9, (7, 7, 3)))
    with Recorder(Fixed(space, {"facing": 1, "image": image}), tmp_path / name) as env:
        env.reset()
        env.step(0)
        env.step(1)
    trace = stored.from_bytes(stored.to_bytes(read(tmp_path / name)))
    assert trace.features[0] == Feature("facing", ("-1", "0", "1"))
    assert trace.features[1 + 78] == Feature("image_78", label="image[3,5,0]")
    assert np.flatnonzero(trace.states[0]).tolist() == [0, 1 + 78]
    for when in ("facing > 0 and image_78 == 1", "facing == 1 and image[3,5,0]"):
        assert parse(when, trace.features)(trace.states).all()
    assert not any("info" in note for note in trace.notes)


def test_a_discrete_observation_is_a_category_that_older_recordings_match(read, refusal, tmp_path):
    with Recorder(Fixed(FIVE, 3), path := tmp_path / "trace.csv") as env:
        env.reset()
        env.step(0)
    new, old = read(path), read("obs_0,action\n3,0")
    assert new.features == (Feature("obs_0", ("0", "1", "2", "3", "4"), "state"),)
    assert align(new, old).states.tolist() == align(old, new).states.tolist() == [[3]]
    assert "not as a Recorder wrote it" in refusal(path.read_text().replace("start", "stop"))


def test_continuous_actions(read, tmp_path):
    actions = np.random.default_rng(0).uniform(0, 9, (20, 2))
    with Recorder(Fixed(FIVE, 0, BOX), path := tmp_path / "trace.csv") as env:
        env.reset()
        for action in actions:
            env.step(action)
    assert read(path).continuous_actions.tolist() == actions.tolist()


@pytest.mark.parametrize("name", ["trace.csv", "trace.npz"])
def test_text_stays_text_and_comes_back_whole(read, tmp_path, name):
    words = ["=1+1", "<script>", '"];', "@a,b", "'=x", "-é", "速度"]
    env = Fixed(FIVE, 0, spaces.Discrete(len(words), start=-1))
    options = {"features": lambda _: ["=A1"] * 7, "feature_names": words, "action_names": words}
    with Recorder(env, path := tmp_path / name, **options) as env:
        env.reset()
        for action in range(-1, 6):
            env.step(action, q_values=range(7))
    trace = read(path, categorical=tuple(words))
    assert trace.features == tuple(Feature(word, ("=A1",)) for word in words)
    assert trace.action_table == tuple(Action(i, word) for i, word in enumerate(words, -1))
    if name == "trace.csv":
        with path.open(encoding="utf-8", newline="") as file:
            cells = {cell for row in csv.reader(file) for cell in row}
        assert {cell for cell in cells if cell[0] in "=+-@"} == {"-1"}


def test_a_program_that_never_closes_still_gets_its_trace(read, tmp_path):
    program = (
        "import gymnasium; from policylens.recorder import Recorder;"
        "env = Recorder(gymnasium.make('Blackjack-v1'), 'trace.csv'); env.reset(); env.step(0)"
    )
    subprocess.run([sys.executable, "-c", program], cwd=tmp_path, check=True)
    assert read(tmp_path / "trace.csv").endings.tolist() == [Ending.TERMINATED]


def play(env, steps):
    env.reset()
    for _ in range(steps):
        env.step(0)
    env.close()


@pytest.fixture
def next_program(monkeypatch):
    """Makes this process another program, as far as a Recorder can tell."""
    process = multiprocessing.current_process()
    return lambda: monkeypatch.setattr(process, "authkey", os.urandom(32))


@pytest.mark.parametrize("name", ["trace.csv", "trace.npz"])
def test_a_programs_recorders_share_a_file_and_the_next_program_replaces_it(
    read, tmp_path, next_program, name
):
    path = tmp_path / name
    play(Recorder(Countdown(9), path), 1)
    next_program()
    Recorder(Countdown(8), path).close()  # which has no step to put in its place
    assert read(path).states.tolist() == [[9, 0]]
    envs = [Recorder(Countdown(length), path) for length in (2, 3)]
    for length, env in enumerate(envs, 2):
        play(env, length)
        env.close()
    play(Recorder(Countdown(4), path), 4)
    next_program()
    play(Recorder(Countdown(5), path, append=True), 5)
    trace = read(path)
    assert trace.states.tolist() == [[n, step] for n in (2, 3, 4, 5) for step in range(n)]
    assert np.flatnonzero(trace.endings).tolist() == [1, 4, 8, 13]

    for _ in range(2):
        with pytest.warns(UserWarning, match="has other columns"):
            play(Recorder(Fixed(FIVE, 3), path), 2)
    other = path.with_stem("trace-2")
    assert (len(read(path).actions), len(read(other).actions)) == (14, 4)
    assert set(tmp_path.iterdir()) == {path, other}


def test_another_program_joins_a_file_that_is_being_written(tmp_path, next_program):
    first = Recorder(Countdown(2), path := tmp_path / "trace.csv")
    first.reset()
    first.step(0)
    next_program()
    play(Recorder(Countdown(3), path), 3)
    first.step(0)
    first.close()
    starts = [line[:5] for line in path.read_text().splitlines()[1:]]
    assert starts == ["0,0,2", "0,1,2", "1,0,3", "1,1,3", "1,2,3"]  # episode, step and length


def test_a_closed_npz_file_holds_the_very_numbers(tmp_path):
    state = np.float32([0.1, 1e-30])
    for _ in range(2):
        play(Recorder(Fixed(BOX, state), path := tmp_path / "trace.npz"), 1)
    steps = np.load(path)["steps"]
    assert steps["episode"].tolist() == [0, 1] and steps["obs_0"].dtype == np.float32
    assert steps[["obs_0", "obs_1"]].tolist() == [tuple(state.tolist())] * 2


def test_a_planners_copy_records_nothing(read, tmp_path):
    with Recorder(Countdown(4), path := tmp_path / "trace.csv") as env:
        env.reset()
        env.step(0)
        play(copy.deepcopy(env), 3)
        env.step(1)
    assert read(path).actions.tolist() == [0, 1]


@pytest.mark.parametrize("space", [BOX, FIVE])
def test_half_a_row_that_a_kill_leaves_is_no_step(read, tmp_path, space):
    play(Recorder(Fixed(space, space.sample()), path := tmp_path / "trace.csv"), 3)
    whole = path.read_bytes()
    for end in range(whole.rindex(b"\n", 0, -1) + 1, len(whole)):
        path.write_bytes(whole[:end])
        steps = 2 + (end >= len(whole.rstrip()))
        assert len(read(path).actions) == steps
        play(Recorder(Fixed(space, space.sample()), path), 1)
        assert len(read(path).actions) == steps + 1


PROGRAMS = """
import multiprocessing, os, signal, sys, time, gymnasium, policylens

def record(name, steps):
    env = policylens.Recorder(gymnasium.make("MountainCar-v0", max_episode_steps=10), name)
    for step in range(steps):
        if step % 10 == 0:
            env.reset()
        env.step(0)
    assert signal.getsignal(signal.SIGTERM) == signal.SIG_DFL
    return env

def task(name):
    record(name, 10).close()

def killed(name, number):
    env = record(name, 50)
    os.kill(os.getpid(), number)

if __name__ == "__main__":
    fork = multiprocessing.get_context("fork")
    for suffix in ("csv", "npz"):
        with fork.Pool(2) as pool:
            pool.map(task, [f"pool.{suffix}"] * 4)
        numbers = [signal.SIGTERM, signal.SIGKILL] * 2
        workers = [fork.Process(target=killed, args=[f"killed.{suffix}", n]) for n in numbers]
        [worker.start() for worker in workers], [worker.join() for worker in workers]
    with multiprocessing.get_context("spawn").Pool(1) as pool:
        pool.map(task, ["pool.csv"])
"""


def test_no_step_is_lost_in_a_pool_or_to_a_kill(read, tmp_path):
    (tmp_path / "program.py").write_text(PROGRAMS)
    subprocess.run([sys.executable, "program.py"], cwd=tmp_path, check=True, timeout=120)
    for name, steps in {
        "pool.csv": 50,
        "pool.npz": 40,
        "killed.csv": 200,
        "killed.npz": 200,
    }.items():
        ends = np.flatnonzero(read(tmp_path / name).endings)
        assert ends.tolist() == list(range(9, steps, 10))


@pytest.mark.filterwarnings("ignore::UserWarning")  # check_env would rather have no wrapper
def test_gymnasium_can_check_it_and_make_it_again(read, tmp_path):
    env = Recorder(gym.make("CartPole-v1"), path := tmp_path / "a.csv", feature_names=list("abcd"))
    check_env(env, skip_render_check=True)
    env.close()
    path.unlink()
    play(gym.make(env.spec), 3)
    assert (read(path).states.shape, read(path).features[0].name) == ((3, 4), "a")


def test_the_autoreset_mode_is_the_environments_own(read, tmp_path):
    copies = gym.vector.SyncVectorEnv([lambda: Countdown(2)], autoreset_mode="SameStep")
    copies.metadata = {"autoreset_mode": AutoresetMode.NEXT_STEP}  # as a later one would leave it
    with Recorder(gym.vector.VectorWrapper(copies), path := tmp_path / "trace.csv") as env:
        env.reset()
        for _ in range(4):
            env.step([0])
    assert read(path).states[:, 1].tolist() == [0, 1, 0, 1]


@pytest.mark.ci
def test_a_stable_baselines3_vec_env(read, tmp_path):
    from stable_baselines3.common.vec_env import DummyVecEnv

    copies = DummyVecEnv([lambda: Countdown(2), lambda: Countdown(3)])
    with Recorder(copies, path := tmp_path / "trace.csv") as env:
        states = env.reset()
        for _ in range(6):
            states, *_ = env.step(states[:, 1].astype(int) % 2, value=states.sum(axis=1))
    trace = read(path)
    short, long = [[2, 0], [2, 1]], [[3, 0], [3, 1], [3, 2]]
    assert trace.states.tolist() == short + long + short + long + short
    assert trace.endings.tolist() == [0, 1, 0, 0, 2, 0, 1, 0, 0, 2, 0, 1]
    assert trace.values.tolist() == trace.states.sum(axis=1).tolist()


MAKE_VEC_ENV = """
import policylens
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.vec_env import DummyVecEnv, SubprocVecEnv

envs = []
for kind, options in ((DummyVecEnv, {}), (SubprocVecEnv, {"start_method": "fork"})):
    for closed in (True, False):
        wrapping = {"wrapper_kwargs": {"path": f"{len(envs)}.csv"}, "vec_env_kwargs": options}
        wrapping |= {"wrapper_class": policylens.Recorder, "vec_env_cls": kind}
        env = make_vec_env("CartPole-v1", 4, **wrapping)
        envs.append(env)
        env.reset()
        for _ in range(50):
            env.step([0, 1, 0, 1])
        if closed:
            env.close()
"""


@pytest.mark.ci
def test_make_vec_env_keeps_every_step_closed_or_not(read, tmp_path):
    subprocess.run([sys.executable, "-c", MAKE_VEC_ENV], cwd=tmp_path, check=True)
    assert [len(read(tmp_path / f"{n}.csv").actions) for n in range(4)] == [200] * 4


def test_mistakes_are_refused_at_once_and_lose_nothing(read, tmp_path):
    path = tmp_path / "trace.csv"
    with pytest.raises(ValueError, match="must end in"):
        Recorder(Countdown(2), tmp_path / "trace.pkl")
    with pytest.raises(ValueError, match="1 action_names"):
        Recorder(Countdown(2), path, action_names=["go"])
    with pytest.raises(ValueError, match="1 feature_names for 2"):
        Recorder(Countdown(2), path, feature_names=["x"]).reset()
    with pytest.raises(ValueError, match="pass `features`"):
        Recorder(Fixed(spaces.Box(0, 1, (84, 84)), np.zeros((84, 84))), path).reset()
    with Recorder(Countdown(4), path) as env:
        env.reset()
        env.step(0, value=1)
        with pytest.raises(ValueError, match=r"probabilities has the shape \(3,\)"):
            env.step(0, probabilities=[0.2, 0.3, 0.5])
        with pytest.raises(ValueError, match=r"these differ: \['value'\]"):
            env.step(0)
        env.step(0, value=2)
    trace = read(path)
    assert (trace.values.tolist(), trace.rewards.tolist()) == ([1, 2], [10, 20])


@pytest.mark.ci
def test_the_stable_baselines3_example(read, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    runpy.run_path(str(EXAMPLES / "stable_baselines3_agent.py"), run_name="__main__")
    trace = read(tmp_path / "cartpole.csv")
    assert [action.name for action in trace.action_table] == ["push left", "push right"]
    assert trace.states.shape == (2000, 4)
    assert trace.values.std() > 0
    assert trace.probabilities[np.arange(2000), trace.actions].mean() > 0.5
    assert (trace.endings != Ending.CONTINUES).sum() < 45  # random play falls about 90 times
