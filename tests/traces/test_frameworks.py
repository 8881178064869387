"""Logs as frameworks write them: TorchRL, Gymnasium, LeRobot, robomimic, ROS, ML-Agents, RLlib."""

import base64
import json
import shutil
import struct
from contextlib import suppress
from pathlib import Path

import gymnasium
import h5py
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from policylens_server.errors import RefusedError
from policylens_server.traces import isolated
from policylens_server.traces.trace import Ending

EPISODES, LENGTH = 3, 20
STEPS = EPISODES * LENGTH
RANDOM = np.random.default_rng(0)
WALKS = RANDOM.normal(size=(EPISODES, LENGTH + 1, 4)).cumsum(1).astype(np.float32)
OBS, NEXT = WALKS[:, :-1].reshape(STEPS, 4), WALKS[:, 1:].reshape(STEPS, 4)
ACTIONS = RANDOM.uniform(-1, 1, (STEPS, 2)).astype(np.float32)
REWARDS = RANDOM.normal(size=STEPS).astype(np.float32)
EPISODE, STEP = np.divmod(np.arange(STEPS), LENGTH)
LAST = STEP == LENGTH - 1
TERMINATED = LAST & (EPISODE != 1)


@pytest.fixture(autouse=True)
def in_this_process(monkeypatch):
    monkeypatch.setattr(isolated, "convert", isolated.convert_here)


def check(trace, terminated=TERMINATED):
    np.testing.assert_allclose(trace.states, OBS, rtol=1e-6)
    np.testing.assert_allclose(trace.continuous_actions, ACTIONS, rtol=1e-6)
    np.testing.assert_allclose(trace.rewards, REWARDS, rtol=1e-6)
    assert ((trace.endings != Ending.CONTINUES) == LAST).all()
    assert ((trace.endings == Ending.TERMINATED) == terminated).all()
    return [feature.name for feature in trace.features]


def hdf5(folder, arrays):
    with h5py.File(folder / "trace.h5", "w") as file:
        file.update(arrays)
    return folder / "trace.h5"


def rollout(**changes):
    unset = np.zeros((STEPS, 1), bool)
    return {
        **{"observation": OBS, "action": ACTIONS, "done": unset, "terminated": unset},
        **{"next/observation": NEXT, "next/reward": REWARDS[:, None], "next/done": LAST[:, None]},
        "next/terminated": TERMINATED[:, None],
    } | changes


@pytest.mark.parametrize("batch", [(STEPS,), (EPISODES, LENGTH)])
def test_torchrl(read, tmp_path, batch):
    arrays = {name: array.reshape(*batch, -1) for name, array in rollout().items()}
    check(read(hdf5(tmp_path, arrays)))
    np.savez(tmp_path / "rollout.npz", **arrays)
    check(read(tmp_path / "rollout.npz"))


def test_torchrl_with_named_observations_and_one_hot_actions(read, tmp_path):
    arrays = rollout(loc=ACTIONS, step_count=STEP[:, None], **{"next/step_count": STEP[:, None]})
    for prefix in ("", "next/"):
        state = arrays.pop(f"{prefix}observation")
        arrays |= {f"{prefix}angle": state[:, 0], f"{prefix}speed": state[:, 1:]}
    assert check(read(hdf5(tmp_path, arrays))) == ["angle", "speed_0", "speed_1", "speed_2"]
    trace = read(hdf5(tmp_path, rollout(action=np.eye(3, dtype=int)[STEP % 3])))
    assert [trace.action_table[i].number for i in trace.actions] == (STEP % 3).tolist()


def vector_log(name, mode, **options):
    """Also whether each row only resets."""
    options["vector_kwargs"] = {"autoreset_mode": mode}
    envs = gymnasium.make_vec(name, 2, "sync", **options)
    envs.action_space.seed(0)
    obs, rows, ended = envs.reset(seed=0)[0], [], np.zeros(2, bool)
    for _ in range(150):
        actions = envs.action_space.sample()
        after, rewards, terminated, truncated, _ = envs.step(actions)
        columns = obs.tolist(), actions.tolist(), rewards, terminated, truncated
        rows += zip(range(2), *columns, ended & (mode == "NextStep"), strict=True)
        obs, ended = after, terminated | truncated
    names = ["env", "obs", "action", "reward", "terminated", "truncated", "resets"]
    log = pd.DataFrame(rows, columns=names)
    return log, log.pop("resets")


@pytest.mark.parametrize("mode", ["NextStep", "SameStep"])
@pytest.mark.parametrize("name", ["CartPole-v1", "Pendulum-v1", "Acrobot-v1", "FrozenLake-v1"])
def test_the_step_that_only_resets_is_left_out(read, name, mode):
    log, resets = vector_log(name, mode, max_episode_steps=40)
    for columns in (list(log), ["env", "obs", "action", "terminated", "truncated"]):
        trace = read(log[columns].to_csv(index=False))
        steps = log[~resets].sort_values("env", kind="stable")
        assert trace.states.squeeze().tolist() == steps.obs.tolist()
        assert any("only reset" in note for note in trace.notes) == (mode == "NextStep")


def test_rewards_alone_can_show_it(read):
    log, resets = vector_log("Taxi-v4", "NextStep", max_episode_steps=40)
    assert len(read(log.to_csv(index=False)).endings) == (~resets).sum() < len(log)
    log, _ = vector_log("CartPole-v1", "SameStep")
    paid_on_arrival = log.assign(reward=1 - log.terminated.shift(2, fill_value=True))
    assert len(read(paid_on_arrival.to_csv(index=False)).endings) == len(log)


def test_a_bad_cell_after_a_reset_keeps_its_row(refusal):
    log, _ = vector_log("CartPole-v1", "NextStep")
    log.loc[290, "action"] = np.nan
    assert "row 292, column 'action'" in refusal(log.to_csv(index=False))


PICTURE = {"bytes": b"\x89PNG", "path": "frame.png"}
JOINTS = ["hip", "knee", "ankle", "toe"]


def lerobot(folder, names=JOINTS):
    features = {"observation.state": {"names": names}, "action": {"names": ["left", "right"]}}
    (folder / "meta/episodes/chunk-000").mkdir(parents=True)
    (folder / "data/chunk-000").mkdir(parents=True)
    (folder / "meta/info.json").write_text(json.dumps({"features": features}))
    steps = pa.table(
        {
            **{"observation.images.top": [PICTURE] * STEPS, "observation.state": list(OBS)},
            **{"action": list(ACTIONS), "action.velocity": list(-ACTIONS), "timestamp": STEP / 30},
            **{"episode_index": EPISODE, "frame_index": STEP},
            **{"next.reward": REWARDS, "next.done": TERMINATED, "next.success": TERMINATED},
        }
    )
    for number in range(EPISODES):
        file = folder / f"data/chunk-000/episode_{number:06}.parquet"
        pq.write_table(steps.slice(number * LENGTH, LENGTH), file)
    pq.write_table(pa.table({"length": [LENGTH]}), folder / "meta/episodes/chunk-000/0.parquet")
    return folder


@pytest.mark.parametrize(
    "names", [JOINTS, {"motors": JOINTS}, {name: JOINTS.index(name) for name in sorted(JOINTS)}]
)
def test_lerobot(read, tmp_path, names):
    trace = read(Path(shutil.make_archive(tmp_path / "arm", "zip", lerobot(tmp_path / "a", names))))
    assert check(trace) == JOINTS
    assert trace.action_ranges.names == ("left", "right")
    assert "Left out, as images: 'observation.images.top'." in trace.notes


def test_a_lerobot_folder_through_the_sdk(client, tmp_path):
    trace = client.upload_trace(lerobot(tmp_path / "arm"))
    assert [feature.name for feature in trace.features] == JOINTS
    assert (trace.step_count, trace.episode_count) == (STEPS, EPISODES)


def test_one_file_of_lerobots(read, tmp_path):
    trace = read(lerobot(tmp_path) / "data/chunk-000/episode_000000.parquet")
    assert trace.rewards.tolist() == REWARDS[:LENGTH].tolist()
    assert trace.endings[-1] == Ending.TERMINATED


@pytest.mark.parametrize(
    "picture", [PICTURE, b"\xff\xd8", [[0.5] * 50] * 50, np.zeros(2500, np.uint8)]
)
def test_images_in_parquet_are_left_out(read, refusal, tmp_path, picture):
    path = tmp_path / "trace.parquet"
    records = [{"camera": picture, "x": x} for x in (1.5, 2.5)]
    for state in ({"obs": records}, {"obs.camera": [picture] * 2, "obs.x": [1.5, 2.5]}):
        pq.write_table(pa.table(state | {"action": [0, 1]}), path)
        trace = read(path)
        assert trace.states.tolist() == [[1.5], [2.5]]
        assert "Left out, as images: 'obs.camera'." in trace.notes
    pq.write_table(pa.table({"obs": [picture] * 2, "action": [0, 1]}), path)
    assert "not pixels" in refusal(path)


def test_rllibs_parquet(read, refusal, tmp_path):
    def written(**columns):
        pq.write_table(pa.table(columns), tmp_path / "run.parquet")
        return tmp_path / "run.parquet"

    steps = {"eps_id": EPISODE.astype(str), "agent_id": [None] * STEPS, "module_id": [None] * STEPS}
    steps |= {"actions": list(ACTIONS), "rewards": REWARDS, "terminateds": TERMINATED}
    check(read(written(**steps, obs=list(OBS), new_obs=list(NEXT))))
    assert len(read(written(**steps, obs=STEP % 7)).features) == 1
    packed = base64.b64encode(struct.pack("<I", 0x184D2204) + b"an LZ4 frame").decode()
    assert "'obs' holds compressed pickles" in refusal(written(**steps, obs=[packed] * STEPS))
    assert "output_write_episodes=False" in refusal(written(item=[b"\x80"]))


def demos(**arrays):
    """Numbered 8 to 10, which are not in order as text."""
    return {
        f"data/demo_{8 + number}/{name}": array[number == EPISODE]
        for number in range(EPISODES)
        for name, array in arrays.items()
    }


def test_robomimic(read, tmp_path):
    seen = {"obs/arm": OBS[:, :3], "obs/grip": OBS[:, 3], "next_obs/arm": NEXT[:, :3]}
    seen["obs/camera"] = np.zeros((STEPS, 30, 30, 3), np.uint8)
    succeeds = TERMINATED | (STEP == 15)
    arrays = demos(**seen, actions=ACTIONS, rewards=REWARDS, dones=succeeds * 1, states=NEXT)
    trace = read(hdf5(tmp_path, arrays | {"mask/train": [b"demo_8"]}))
    assert check(trace) == ["arm_0", "arm_1", "arm_2", "grip"]


def test_isaac_lab(read, tmp_path):
    path = hdf5(
        tmp_path, demos(obs=OBS, actions=ACTIONS, rewards=REWARDS, **{"states/robot": NEXT})
    )
    with h5py.File(path, "a") as file:
        for number, demo in enumerate(file[f"data/demo_{n}"] for n in (8, 9, 10)):
            demo["initial_state/robot"], demo.attrs["success"] = OBS[:1], number != 1
        file["data/demo_11/initial_state/robot"] = OBS[:1]
    check(read(path))


def topic(name, times, values):
    return pd.DataFrame(values, times).rename(columns=lambda index: name.format(index))


TIMES = 100 + 0.02 * np.arange(STEPS)


@pytest.mark.parametrize("clock", ["__time", "stamp"])
@pytest.mark.parametrize("part", ["[{}]", ".{}", "/{}", "/joint{}/torque"])
def test_topics_on_rows_of_their_own(read, clock, part):
    topics = [
        topic("/obs[{}]", [*TIMES - 0.005, *TIMES], np.vstack([NEXT, OBS])),
        topic("/obs/header/stamp/nanosec", TIMES, STEP),
        topic(f"/cmd{part}", [99, *TIMES + 0.002], np.vstack([[0, 0], ACTIONS])),
        topic("/reward", [*TIMES + 0.004, *TIMES + 0.006], np.tile(REWARDS / 2, 2)),
        topic("/over", TIMES[LAST] + 0.004, np.ones(EPISODES)),
    ]
    text = pd.concat(topics, axis=1).sort_index().to_csv(index_label=clock)
    trace = read(text, action="/cmd", reward="/reward", done="/over")
    check(trace, terminated=LAST)
    assert "Left out 1 action(s) from before" in trace.notes[0]


def test_a_slow_topic_keeps_its_value(read):
    trace = read("__time,/battery,action\n1.0,9,0\n1.1,,1\n1.2,8,0", ignore=("__time",))
    assert trace.states.tolist() == [[9], [9], [8]]


def test_a_late_topic_or_a_stray_gap_is_refused(refusal):
    topics = [topic("x", TIMES, STEP), topic("action", TIMES + 0.002, STEP % 2)]
    late = pd.concat([*topics, topic("/alarm", TIMES[-5:], np.ones(5))], axis=1).sort_index()
    assert "'/alarm' is empty until row 112" in refusal(late.to_csv(index_label="__time"))
    assert "the cell is empty" in refusal("x,action\n1,0\n2,\n,1\n3,0\n4,1")


def delimited(data):
    size = len(data)
    return (bytes([size]) if size < 128 else bytes([size & 127 | 128, size >> 7])) + data


def field(number, value):
    """In protobuf's own encoding, so that this does not rest on the reader's description."""
    if isinstance(value, bytes):
        return bytes([number << 3 | 2]) + delimited(value)
    if isinstance(value, np.floating):
        return bytes([number << 3 | 5]) + struct.pack("<f", value)
    return bytes([number << 3, int(value)])


def demonstration(converted=False, closed=True, more_sensors=b""):
    """Unity writes each action in the record after its observation."""
    records = []
    for number, walk in enumerate(WALKS):
        actions, zeros = list(ACTIONS[number == EPISODE]), [np.zeros(2, np.float32)]
        actions = actions + zeros if converted else zeros + actions
        rewards = [np.float32(0), *REWARDS[number == EPISODE]]
        for step, (obs, action, reward) in enumerate(zip(walk, actions, rewards, strict=True)):
            sensor = field(1, b"\4") + field(4, field(1, obs.tobytes())) + field(8, b"Vector")
            flags = field(8, step == LENGTH) + field(9, step == LENGTH and number == 1)
            info = field(7, reward) + flags + field(13, sensor) + more_sensors
            action = field(1 if converted else 6, action.tobytes())
            records.append(delimited(field(1, info) + field(2, action)))
    header = field(1, 1) + field(3, len(records) if closed else 0)
    start = delimited(header).ljust(33, b"\0") + delimited(field(7, b"Ball"))
    return start + b"".join(records) + (header if closed else records[0][:9]), "expert.demo"


@pytest.mark.parametrize("kind", [{}, {"converted": True}, {"closed": False}])
def test_ml_agents(read, kind):
    assert check(read(*demonstration(**kind))) == ["obs_0", "obs_1", "obs_2", "obs_3"]


def test_ml_agents_with_a_camera(read):
    trace = read(*demonstration(more_sensors=field(13, field(3, b"\x89PNG") + field(8, b"Eye"))))
    assert check(trace)[0] == "Vector_0"
    assert "Left out, as images: 'obs.Eye'." in trace.notes


def test_a_damaged_demonstration(read, refusal):
    data, name = demonstration()
    assert "counts 63 records, but record 62 is cut short" in refusal(data[:-20], name)
    assert "not an ML-Agents demonstration" in refusal(b"x,action\n1,0\n", name)
    random = np.random.default_rng(1)
    for place in random.integers(0, 400, 30):
        with suppress(RefusedError):  # any other error would reach a user as our fault
            read(data[:place] + random.bytes(1) + data[place + 1 :], name)
