"""Sound agents in small worlds, and flaws planted in them at random, for diagnosis.py."""

import itertools
from collections.abc import Callable
from dataclasses import dataclass, replace
from types import SimpleNamespace

import gymnasium
import numpy as np

from policylens._models import pinned
from policylens.environments import make_environment
from policylens_server.analysis.episodes import Episodes
from policylens_server.traces import ranges
from policylens_server.traces.trace import Action, Ending, Feature, Trace


class Delivery(gymnasium.Env):
    """A van must refuel at the depot if its load is heavy. If not, it stops 60 steps later."""

    action_space = gymnasium.spaces.Discrete(2)  # drive, refuel

    def reset(self, seed=None, options=None):
        super().reset(seed=seed)
        self.place, self.filled = 0.0, False
        self.load, self.rain = self.np_random.random(), self.np_random.integers(3)
        return self.seen(), {}

    def seen(self):
        return self.place, self.load, self.rain, self.np_random.normal(), self.place == 10

    def step(self, action):
        self.filled |= action == 1 and self.place == 10
        self.place += 1 if self.place < 11 else self.np_random.uniform(0.5, 1.5)
        stranded = self.place > 70 and self.load > 0.4 and not self.filled
        arrived = self.place > 90
        return self.seen(), float(arrived), stranded or arrived, False, {}


class Catch(gymnasium.Env):
    """A paddle has three lives, and catches balls that fall aslant."""

    action_space = gymnasium.spaces.Discrete(3)  # stay, left, right

    def reset(self, seed=None, options=None):
        super().reset(seed=seed)
        self.paddle, self.lives = 0.5, 3
        self.serve()
        return self.seen(), {}

    def serve(self):
        self.x, self.y, self.vx = self.np_random.random(), 1.0, self.np_random.uniform(-0.03, 0.03)

    def seen(self):
        return self.paddle, self.x - self.paddle, self.y, self.vx, self.lives

    def step(self, action):
        self.paddle = min(1, max(0, self.paddle + (0, -0.06, 0.06)[action]))
        self.x, self.y = self.x + self.vx, self.y - 0.04
        self.vx *= 1 if 0 < self.x < 1 else -1
        caught = self.y < 0 and abs(self.x - self.paddle) < 0.08
        if self.y < 0:
            self.lives -= not caught
            self.serve()
        return self.seen(), float(caught), self.lives == 0, False, {}


class Vault(gymnasium.Env):
    """Two rooms and a one-way gate. Without the key from the first, the door stays shut."""

    action_space = gymnasium.spaces.Discrete(5)  # up, down, left, right, use

    def reset(self, seed=None, options=None):
        super().reset(seed=seed)
        self.x, self.y, self.key_y, self.colour = self.np_random.integers([3, 6, 6, 4]).tolist()
        self.key = False
        return self.seen(), {}

    def seen(self):
        return self.x, self.y, self.key_y, self.colour, self.key

    def step(self, action):
        self.key |= action == 4 and (self.x, self.y) == (3, self.key_y)
        self.y = min(5, max(0, self.y + (action == 1) - (action == 0)))
        self.x = min(15, max(4 * (self.x > 3), self.x + (action == 3) - (action == 2)))
        opened = action == 4 and self.x == 15 and self.key
        return self.seen(), float(opened), opened, False, {}


def fetch(s):
    x, y, key_y, _, key = s
    if x == 3 and not key:
        return 4 if y == key_y else int(y < key_y)
    return 4 if x == 15 else 3


class Glider(gymnasium.Env):
    """It follows a winding course. Each step far off it may tear a wing, which shows later."""

    action_space = gymnasium.spaces.Discrete(3)  # down, level, up

    def reset(self, seed=None, options=None):
        super().reset(seed=seed)
        self.distance, self.height, self.torn = 0.0, 0.0, 0
        self.wind, self.phase = self.np_random.normal(0, 0.03), self.np_random.uniform(0, 6.3)
        return self.seen(), {}

    def seen(self):
        course = np.sin(self.phase + self.distance / 15)
        return self.distance, self.height, course - self.height, self.wind

    def step(self, action):
        self.height += 0.2 * (action - 1) + self.wind - 0.02 * max(0, self.torn - 20)
        self.distance += self.np_random.uniform(0.5, 1.5)
        self.torn += self.torn > 0 or (abs(self.seen()[2]) > 0.6 and self.distance > 12)
        crashed = self.height < -4 or self.np_random.random() < 0.0003
        return self.seen(), 1.0, crashed, False, {}


def glide():
    """It draws its actions from a softmax."""
    rng = np.random.default_rng(0)
    return lambda s: np.argmax(25 * s[2] * np.array([-1, 0, 1]) + [0, 2, 0] + rng.gumbel(size=3))


class ColdStore(gymnasium.Env):
    """A day of cooling. Its bill is mostly the weather's and the tariff's, and warm goods spoil."""

    action_space = gymnasium.spaces.Box(0, 20, (1,))  # kW

    def reset(self, seed=None, options=None):
        super().reset(seed=seed)
        draw = self.np_random.uniform
        self.hour, self.inside = 0.0, draw(3, 5)
        self.weather, self.tariff, self.stock = draw(10, 30), draw(0.1, 0.3), draw(20, 100)
        return self.seen(), {}

    def seen(self):
        noise, wave = self.np_random.normal, np.sin((self.hour - 9) * np.pi / 12)
        self.outside = self.weather + 4 * wave + noise(0, 0.5)
        self.price = self.tariff * (1 + 0.3 * wave) + noise(0, 0.005)
        self.other_load = 30 + self.stock / 4 + noise(0, 2)
        return self.hour, self.inside, self.outside, self.price, self.other_load, self.stock

    def step(self, action):
        power = min(20, max(0, action[0]))
        self.inside += 0.1 * (self.outside - self.inside) - 0.25 * power
        cost = self.price * (power + self.other_load) / 2 + 2 * max(0, self.inside - 5.5)
        self.hour += 0.5
        return self.seen(), -cost, False, False, {}


class Pumps(gymnasium.Env):
    """Two pumps keep two tanks full for a town. Power is dear, and so is a tank that runs low."""

    action_space = gymnasium.spaces.Box(0, 10, (2,))

    def reset(self, seed=None, options=None):
        super().reset(seed=seed)
        self.levels = self.np_random.uniform(9, 11, 2)
        self.usual = self.np_random.uniform([2, 2, 1], [5, 5, 3])
        self.market = self.usual.copy()
        return self.seen(), {}

    def seen(self):
        return *self.levels, *self.market

    def step(self, action):
        flows, demands, price = np.clip(action, 0, 10), self.market[:2], self.market[2]
        self.levels = np.clip(self.levels + flows - demands, 0, 20)
        cost = price * flows.sum() + 8 * np.maximum(7 - self.levels, 0).sum()
        self.market = (
            self.market + 0.3 * (self.usual - self.market) + self.np_random.normal(0, 0.2, 3)
        )
        return self.seen(), -cost, False, False, {}


class PushedPole(gymnasium.Env):
    """CartPole with a force of any size. Its pole may be shoved once, at a random step."""

    action_space = gymnasium.spaces.Box(-10, 10, (1,))

    def __init__(self, hardest_shove=0.0):
        self.pole, self.hardest_shove = gymnasium.make("CartPole-v1").unwrapped, hardest_shove

    def reset(self, seed=None, options=None):
        super().reset(seed=seed)
        self.wait = self.np_random.integers(20, 60)
        return self.pole.reset(seed=seed, options={"low": -0.08, "high": 0.08})

    def step(self, action):
        self.pole.force_mag = min(10, max(-10, action[0])) + self.np_random.normal(0, 1)
        if self.wait == 0:
            shove = self.np_random.uniform(-1, 1) * self.hardest_shove
            self.pole.state = np.add(self.pole.state, [0, 0, 0, shove])
        self.wait -= 1
        return self.pole.step(1)


class ServedGame(gymnasium.Env):
    """An Atari game as a served agent sees it: its concept features, and then its own choice."""

    def __init__(self, client, name):
        self.client, self.model, self.stream = client, client.get_model(name), None
        self.game = make_environment(self.model.environment)
        self.action_space = self.game.action_space

    def reset(self, seed=None, options=None):
        if self.stream:
            self.stream.close()
        self.stream = self.client.stream(pinned(self.model), features=True)
        return self.seen(self.game.reset(seed=seed)[0]), {}

    def seen(self, frame):
        explanation = self.stream.explain(frame)
        self.names = tuple(explanation.features)
        return *explanation.features.values(), explanation.action

    def step(self, action):
        frame, reward, terminated, truncated, _ = self.game.step(action)
        return self.seen(frame), reward, terminated, truncated, {}


def solved(name, **options):
    """The best action in each state of a tabular world, by value iteration."""
    moves = gymnasium.make(name, **options).unwrapped.P
    values = np.zeros(len(moves))
    for _ in range(60):
        worth = [
            [
                sum(p * (r + 0.97 * values[s] * (not end)) for p, s, r, end in each)
                for each in by.values()
            ]
            for by in moves.values()
        ]
        values = np.max(worth, axis=1)
    return np.argmax(np.round(worth, 9), axis=1).__getitem__


@dataclass(frozen=True)
class World:
    make: Callable[[], gymnasium.Env]
    agent: Callable[[], Callable]  # makes the sound policy
    features: tuple[str, ...]
    episodes: int
    limit: int
    failed: Callable  # of an episode's return, and whether it terminated
    describe: Callable = tuple  # an observation as the features
    cells: bool = False  # flaws lie in cells of a grid, not in bands of numbers
    slips: float = 0.0  # the share of actions that are random
    noise: int = 0  # features that have no bearing on anything
    dear: float = 0.0  # if set, an episode fails if a flaw makes it earn this much less


def gym(name, **options):
    return lambda: gymnasium.make(name, **options).unwrapped


def balance(s):
    return int(0.1 * s[0] + 0.3 * s[1] + 6 * s[2] + s[3] > 0)


def swing_up(s):
    angle = np.arctan2(s[1], s[0])
    if s[0] > 0.85:
        return int(np.clip(round(2 - 10 * angle - 2 * s[2]), 0, 4))
    return 4 * int(s[2] * (15 * (1 - s[0]) - s[2] ** 2 / 2) > 0)


def pendulum():
    env = gymnasium.make("Pendulum-v1").unwrapped
    space = gymnasium.spaces.Discrete(5)
    return gymnasium.wrappers.TransformAction(env, lambda action: np.array([action - 2.0]), space)


def land(s):
    """Gymnasium's own controller, which needs nothing of the environment but its kind of action."""
    from gymnasium.envs.box2d.lunar_lander import heuristic

    return heuristic(SimpleNamespace(unwrapped=SimpleNamespace(continuous=False)), s)


def taxi(observation):
    return np.unravel_index(observation, (5, 5, 5, 4))


def anywhere(name, **options):
    """A grid whose episodes start in any safe cell."""
    env = gymnasium.make(name, **options).unwrapped
    safe = np.isin(env.desc.ravel(), [b"S", b"F"]) if hasattr(env, "desc") else np.arange(48) < 37
    env.initial_state_distrib = safe / safe.sum()
    return env


CARTPOLE = World(
    gym("CartPole-v1"),
    lambda: balance,
    ("position", "velocity", "angle", "angular_velocity"),
    episodes=100,
    limit=200,
    failed=lambda total, terminated: terminated,
)
TAXI = World(
    gym("Taxi-v4"),
    lambda: solved("Taxi-v4"),
    ("row", "col", "passenger", "destination"),
    episodes=1500,
    limit=60,
    failed=lambda total, terminated: not terminated,
    describe=taxi,
    cells=True,
)
LAKE = {"map_name": "8x8", "is_slippery": False}

# The method's constants were chosen on these.
TUNED = {
    "CartPole": CARTPOLE,
    "CartPole, 8 irrelevant features": replace(CARTPOLE, noise=8),
    "CartPole, stochastic": replace(CARTPOLE, slips=0.15),
    "Taxi, stuck": TAXI,
    "Taxi, stochastic": replace(TAXI, slips=0.1, limit=40, episodes=1000),
    "MountainCar": World(
        gym("MountainCar-v0"),
        lambda: lambda s: 2 * int(s[1] >= 0),
        ("position", "velocity"),
        episodes=150,
        limit=200,
        failed=lambda total, terminated: not terminated,
    ),
    "Delivery, a late effect": World(
        Delivery,
        lambda: lambda s: int(s[4] and s[1] > 0.3),
        ("place", "load", "rain", "wind", "at_depot"),
        episodes=300,
        limit=200,
        failed=lambda total, terminated: total == 0,
    ),
    "CliffWalking": World(
        lambda: anywhere("CliffWalking-v1"),
        lambda: solved("CliffWalking-v1"),
        ("row", "column"),
        episodes=400,
        limit=60,
        failed=lambda total, terminated: total < -50,
        describe=lambda cell: divmod(cell, 12),
        cells=True,
        noise=2,
    ),
}
# And these were first run once they had been.
UNSEEN = {
    "FrozenLake, stochastic": World(
        lambda: anywhere("FrozenLake-v1", **LAKE),
        lambda: solved("FrozenLake-v1", **LAKE),
        ("row", "column"),
        episodes=1000,
        limit=40,
        failed=lambda total, terminated: total == 0,
        describe=lambda cell: divmod(cell, 8),
        cells=True,
        slips=0.02,
    ),
    "Taxi in the rain, 4 irrelevant features": replace(
        TAXI,
        make=gym("Taxi-v4", is_rainy=True),
        agent=lambda: solved("Taxi-v4", is_rainy=True),
        noise=4,
        episodes=1000,
    ),
    "LunarLander": World(
        gym("LunarLander-v3"),
        lambda: land,
        ("x", "y", "vx", "vy", "angle", "spin", "left_leg", "right_leg"),
        episodes=100,
        limit=400,
        failed=lambda total, terminated: total < 100,
    ),
    "Pendulum": World(
        pendulum,
        lambda: swing_up,
        ("cos", "sin", "spin"),
        episodes=100,
        limit=150,
        failed=lambda total, terminated: total < -450,
    ),
    "Vault, a forgotten key": World(
        Vault,
        lambda: fetch,
        ("x", "y", "key_y", "colour", "has_key"),
        episodes=400,
        limit=50,
        failed=lambda total, terminated: not terminated,
        cells=True,
    ),
    "Glider, softmax, a late effect": World(
        Glider,
        glide,
        ("distance", "height", "off_course", "wind"),
        episodes=200,
        limit=150,
        failed=lambda total, terminated: terminated,
    ),
    "CartPole, 60 episodes, 30 irrelevant features": replace(
        CARTPOLE, episodes=60, limit=500, noise=30
    ),
    "Catch, with lives": World(
        Catch,
        lambda: lambda s: 0 if abs(s[1]) < 0.03 else 1 + int(s[1] > 0),
        ("paddle", "ball_dx", "ball_y", "ball_vx", "lives"),
        episodes=60,
        limit=300,
        failed=lambda total, terminated: total < 11,
    ),
}
POLE = replace(
    CARTPOLE,
    make=PushedPole,
    agent=lambda: lambda s: [s[0] + 2.5 * s[1] + 45 * s[2] + 8 * s[3]],
    limit=150,
)
COLD_STORE = World(
    ColdStore,
    lambda: lambda s: [0.4 * (s[2] - 4) + 1.5 * (s[1] - 4)],
    ("hour", "inside", "outside", "price", "other_load", "stock"),
    episodes=200,
    limit=48,
    failed=lambda total, terminated: False,
    noise=4,
    dear=5,
)
# These have continuous actions. In the last two, most of a return is the world's.
AMOUNTS = {
    "CartPole, amounts, 4 irrelevant features": replace(POLE, noise=4),
    "MountainCar, amounts": replace(
        TUNED["MountainCar"],
        make=gym("MountainCarContinuous-v0"),
        agent=lambda: lambda s: [np.tanh(400 * s[1] + 0.5)],
        episodes=100,
        limit=150,
    ),
    "Cold store, costs": COLD_STORE,
    "Pumps, costs, two amounts": replace(
        COLD_STORE,
        make=Pumps,
        agent=lambda: lambda s: [s[2] + 0.4 * (10 - s[0]), s[3] + 0.4 * (10 - s[1])],
        features=("north_level", "south_level", "north_demand", "south_demand", "price"),
        limit=40,
        noise=0,
        dear=25,
    ),
}
# A sound agent, whose few falls all come from the hardest shoves.
SHOVED = replace(POLE, make=lambda: PushedPole(hardest_shove=2.1), limit=100, noise=44)
WORLDS = TUNED | UNSEEN | AMOUNTS


@dataclass(frozen=True)
class Flaw:
    """In a box of states, the agent takes one action or, with none, the one after its own.

    For amounts, `action` is a part and the amount that it is stuck at.
    """

    box: dict[int, tuple[float, float]]
    action: int | tuple[int, float] | None

    def holds(self, state):
        return all(low <= state[index] <= high for index, (low, high) in self.box.items())

    def instead_of(self, action, space):
        if isinstance(self.action, tuple):
            part, amount = self.action
            return [amount if index == part else own for index, own in enumerate(action)]
        return (action + 1) % space.n if self.action is None else self.action


@dataclass(frozen=True)
class Case:
    trace: Trace
    failed: np.ndarray  # [episodes]
    flawed: np.ndarray  # [steps], whether the state is in the flaw's box
    flaw: Flaw | None


def record(world, policy, flaw, seed, episodes=None):
    env, rng = world.make(), np.random.default_rng(seed)
    choices = int(getattr(env.action_space, "n", 0))
    steps, actions, failed = [], [], []
    env.reset(seed=seed)
    for _ in range(episodes or world.episodes):
        observation, total = env.reset()[0], 0.0
        for age in range(world.limit):
            state, action = world.describe(observation), policy(observation)
            if flawed := bool(flaw and flaw.holds(state)):
                action = flaw.instead_of(action, env.action_space)
            if world.slips and rng.random() < world.slips:
                action = int(rng.integers(choices))
            observation, reward, terminated, _, _ = env.step(int(action) if choices else action)
            total += reward
            ending = (
                Ending.TERMINATED if terminated else Ending.TRUNCATED * (age == world.limit - 1)
            )
            steps.append((*state, reward, ending, flawed))
            actions.append(action)
            if terminated:
                break
        failed.append(world.failed(total, terminated))
    *states, rewards, endings, flawed = np.array(steps, float).T
    endings = endings.astype(np.int8)
    # Irrelevant features change at every step, drift, or stay the same for a whole episode.
    episode = np.r_[0, np.cumsum(endings[:-1] > 0)]
    kinds = [
        lambda: rng.normal(size=len(steps)),
        lambda: rng.normal(size=len(failed))[episode],
        lambda: np.sin(np.cumsum(rng.normal(0, 0.1, len(steps)))),
        lambda: rng.integers(4, size=len(failed))[episode],
    ]
    states += [kind() for kind in itertools.islice(itertools.cycle(kinds), world.noise)]
    names = [*world.features, *(f"noise_{index}" for index in range(world.noise))]
    trace = Trace(
        features=tuple(map(Feature, names)),
        states=np.column_stack(states),
        action_table=tuple(Action(number, str(number)) for number in range(choices)),
        actions=np.array(actions if choices else [], np.intp),
        endings=endings,
        rewards=rewards,
    )
    if not choices:
        amounts = np.clip(actions, env.action_space.low, env.action_space.high, dtype=float)
        parts = [f"action_{part}" for part in range(amounts.shape[1])]
        trace = ranges.with_amounts(trace, ranges.choose_ranges(parts, amounts, 3), amounts)
    if flaw and world.dear:  # the same seed gives the sound agent the same days
        sound = record(world, policy, None, seed, episodes).trace
        failed = np.bincount(episode, sound.rewards - rewards) > world.dear
    return Case(trace, np.array(failed), flawed > 0, flaw)


def draw_flaw(world, sound, rng):
    """A small box around a state that the sound agent visits."""
    states = sound.trace.states[:, : len(world.features)]
    usual = rng.choice(
        np.flatnonzero(sound.trace.actions == rng.choice(np.unique(sound.trace.actions)))
    )
    usable = [index for index, name in enumerate(world.features) if name != "lives"]
    count = (
        rng.integers(max(2, len(usable) - 1), len(usable) + 1)
        if world.cells
        else rng.integers(1, 3)
    )
    box = {}
    for index in rng.choice(usable, count, replace=False).tolist():
        values, middle = states[:, index], states[usual, index]
        if world.cells or len(np.unique(values)) < 6:
            box[index] = (middle, middle)
            continue
        if rng.random() < 0.3:  # somewhere rare
            middle = rng.uniform(*np.quantile(values, [0.001, 0.999]))
        half = values.std() * rng.uniform(0.05, 0.3) * count
        box[index] = (middle - half, middle + half)
    if sound.trace.action_ranges:
        space = world.make().action_space
        part = int(rng.integers(space.shape[0]))
        return Flaw(box, (part, float(rng.uniform(space.low[part], space.high[part]))))
    choices = len(sound.trace.action_table)
    return Flaw(box, None if rng.random() < 0.4 else int(rng.integers(choices)))


def planted(world, seed):
    """Cases without end. A flaw is kept if it is rare, and causes most of a few failures."""
    policy, rng = world.agent(), np.random.default_rng(seed)
    sound = record(world, policy, None, seed)
    ends = np.flatnonzero(sound.trace.endings)
    starts = np.r_[0, ends[:-1] + 1]
    while True:
        flaw = draw_flaw(world, sound, rng)
        inside = np.all(
            [
                (low <= sound.trace.states[:, i]) & (sound.trace.states[:, i] <= high)
                for i, (low, high) in flaw.box.items()
            ],
            axis=0,
        )
        if inside.mean() > 0.1 or not 0.005 < np.logical_or.reduceat(inside, starts).mean() < 0.6:
            continue
        seed = int(rng.integers(2**31))
        if (
            world.episodes <= 300
            and record(world, policy, flaw, seed, world.episodes // 4).failed.mean()
            <= sound.failed.mean()
        ):
            continue
        case = record(world, policy, flaw, seed)
        failures = case.failed.sum()
        if 4 <= failures <= 0.4 * world.episodes and failures >= 3 * sound.failed.sum():
            yield case


def on_pong(client):
    """The bundled pixel agent. Playing is too slow for flaws drawn at random, so these are set."""
    game = ServedGame(client, "pong@2")
    game.reset()
    world = World(
        lambda: game,
        lambda: lambda seen: seen[-1],
        game.names,
        episodes=16,
        limit=600,
        failed=lambda total, terminated: True,  # it is points that are lost, within episodes
        describe=lambda seen: seen[:-1],
    )
    near = {"ball_dx": (-35, -1), "ball_vx": (1, 99)}
    for seed, (box, action) in enumerate(
        [
            (near | {"player_y": (140, 170)}, 0),
            (near | {"ball_vy": (-99, -6)}, 3),
            ({"ball_dx": (-60, -1), "ball_vx": (1, 99), "player_y": (30, 70)}, 2),
        ]
    ):
        flaw = Flaw({game.names.index(name): span for name, span in box.items()}, action)
        yield record(world, world.agent(), flaw, seed)
    game.stream.close()


def by_chance(world, seed):
    """Cases without end, of the sound agent with failures that nothing in the trace explains.

    In turn: episodes are marked at random; they are struck at any step, and end there; and they
    are struck at any step, and go on. Only those are taken in which the agent did well.
    """
    rng = np.random.default_rng(seed)
    sound = record(world, world.agent(), None, seed)
    trace = sound.trace
    lengths = np.diff(np.flatnonzero(trace.endings), prepend=-1)
    episode = np.repeat(np.arange(len(lengths)), lengths)
    blow = -100 * np.abs(np.bincount(episode, trace.rewards)).max()
    for kind in itertools.cycle(("marked", "ended", "struck")):
        share, kept = rng.uniform(0.04, 0.3), ~sound.failed[episode]
        struck = rng.random(len(episode)) < share / lengths.mean()
        endings = trace.endings.copy()
        if kind == "marked":
            struck = (endings > 0) & (rng.random(len(episode)) < share)
        if kind == "ended":
            before = np.cumsum(struck) - struck
            kept &= before == before[np.cumsum(lengths) - lengths][episode]
            endings[struck] = Ending.TERMINATED
        changed = replace(trace, endings=endings, rewards=trace.rewards + blow * struck)
        changed = Episodes(changed).excerpt(np.flatnonzero(kept))
        failed = np.bincount(episode, struck & kept)[~sound.failed] > 0
        yield Case(changed, failed, np.zeros(kept.sum(), bool), None)
