"""Random wiring faults, and the traces of an agent that plays with them in closed loop."""

from dataclasses import dataclass

import numpy as np

from policylens_server.traces import ranges
from policylens_server.traces.trace import Action, Ending, Feature, Trace

OF_SENSORS = ("swap", "sign", "scale", "offset", "delay", "frozen", "clipped", "noise")
OF_ACTIONS = ("action swap", "action sign", "action scale", "action delay", "rate")
UNITS = (180 / np.pi, np.pi / 180, 3.281, 100, 0.01)


@dataclass(frozen=True)
class Planted:
    name: str
    columns: tuple[int, ...]  # of the observation, or of the action
    amount: float = 0.0
    sources: tuple[int, ...] = ()  # for a swap: what each column reads, or is driven by
    limits: tuple[float, float] = (-np.inf, np.inf)

    @property
    def on_action(self):
        return self.name in OF_ACTIONS

    @property
    def kind(self):
        return f"KIND_{self.name.split()[-1].upper()}"

    def spoil(self, values, history, rng):
        """`history` has the true values of this episode, with the present last."""
        columns, values = list(self.columns), values.copy()
        match self.name.split()[-1]:
            case "swap":
                values[columns] = values[list(self.sources)]
            case "sign":
                values[columns] *= -1
            case "scale":
                values[columns] *= self.amount
            case "offset":
                values[columns] += self.amount
            case "delay":
                values[columns] = history[max(0, len(history) - 1 - int(self.amount))][columns]
            case "frozen":
                values[columns] = history[0][columns]
            case "clipped":
                values[columns] = values[columns].clip(*self.limits)
            case "noise":
                values[columns] += rng.normal(0, self.amount)
        return values


def part_names(trace):
    if trace.action_ranges:
        return list(trace.action_ranges.names)
    return [f"action {action.name}" for action in trace.action_table]


def possible(good):
    parts, amounts = len(part_names(good)), bool(good.action_ranges)
    lacks = {"action swap"} if parts < 2 else set()
    lacks |= set() if amounts else {"action sign", "action scale"}
    return [name for name in (*OF_SENSORS, *OF_ACTIONS) if name not in lacks]


def draw(name, good, rng, taken=()):
    """Any feature may be drawn, unless the fault would leave it as it is, or is `taken`."""
    parts = len(part_names(good))
    if name in OF_ACTIONS:
        free = np.arange(parts)
    else:
        moves = (np.diff(good.states, axis=0)[good.endings[:-1] == 0] != 0).mean(0)
        least = 0.2 if name in ("delay", "frozen", "clipped") else -1
        free = np.setdiff1d(np.flatnonzero(moves > least), taken)
    if len(free) < 1 + name.endswith("swap"):
        return None
    first, second = np.resize(rng.permutation(free), 2).tolist()
    every, way = tuple(range(parts)), rng.choice([-1, 1])
    match name:
        case "swap" | "action swap":
            return Planted(name, (first, second), sources=(second, first))
        case "scale":
            factor = rng.choice(UNITS) if rng.random() < 0.5 else rng.uniform(1.5, 5) ** way
            return Planted(name, (first,), factor)
        case "offset":
            return Planted(name, (first,), way * rng.uniform(1, 3) * good.states[:, first].std())
        case "delay":
            return Planted(name, (first,), rng.integers(1, 6))
        case "clipped":
            cut = rng.uniform(0.1, 0.3)
            return Planted(
                name, (first,), limits=tuple(np.quantile(good.states[:, first], [cut, 1 - cut]))
            )
        case "noise":
            return Planted(name, (first,), rng.uniform(0.2, 0.6) * good.states[:, first].std())
        case "action scale":
            return Planted(name, every, rng.uniform(1.5, 4) ** way)
        case "action delay":
            return Planted(name, every, rng.integers(1, 4))
        case "rate":
            return Planted(name, every, rng.integers(2, 4))
    return Planted(name, (first,))


def record(world, steps, seed, faults=(), heavier=1.0, elsewhere=False):
    """What the policy saw and answered. The world gets what the faults make of that."""
    env, rng = world.make(), np.random.default_rng(seed)
    if heavier != 1:
        world.change(env, heavier)
    choices = getattr(env.action_space, "n", 0)
    repeats = max([int(fault.amount) for fault in faults if fault.name == "rate"], default=1)

    def spoilt(history, on_action):
        values = history[-1]
        for fault in faults:
            values = fault.spoil(values, history, rng) if fault.on_action == on_action else values
        return values

    seen, answers, endings = [], [], []
    while len(seen) < steps:
        state = world.start(env, rng) if elsewhere else env.reset(seed=int(rng.integers(2**31)))[0]
        states, actions = [], []
        for _ in range(world.longest):
            states.append(np.array(state, float))
            seen.append(spoilt(states, on_action=False))
            answers.append(answer := world.policy(seen[-1], rng))
            actions.append(np.eye(choices)[answer] if choices else np.array(answer, float))
            sent = spoilt(actions, on_action=True)
            for _ in range(repeats):
                state, _, fell, ended, _ = env.step(int(sent.argmax()) if choices else sent)
                if fell or ended:
                    break
            endings.append(Ending.CONTINUES)
            if fell or ended:
                break
        endings[-1] = Ending.TERMINATED if fell else Ending.TRUNCATED
    return trace_of(world.features, seen[:steps], answers[:steps], endings[:steps], choices)


def trace_of(names, states, actions, endings, choices=0):
    endings, actions = np.array(endings, np.int8), np.array(actions)
    endings[-1] = endings[-1] or Ending.TRUNCATED
    table = tuple(Action(number, str(number)) for number in range(choices))
    features = tuple(map(Feature, names))
    trace = Trace(features, np.float32(states).astype(float), table, actions, endings)
    if choices:
        return trace
    amounts, parts = actions.astype(float), [f"action_{n}" for n in range(actions.shape[1])]
    return ranges.with_amounts(trace, ranges.choose_ranges(parts, amounts, 3), amounts)


def first_steps(trace, count):
    actions = trace.continuous_actions if trace.action_ranges else trace.actions
    names = [feature.name for feature in trace.features]
    choices = 0 if trace.action_ranges else len(trace.action_table)
    return trace_of(names, trace.states[:count], actions[:count], trace.endings[:count], choices)
