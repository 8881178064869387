"""A Taxi agent with one wrong rule: python examples/flawed_taxi.py taxi.csv [EPISODES]"""

import csv
import sys
from pathlib import Path

import gymnasium
import numpy as np

env = gymnasium.make("Taxi-v4", max_episode_steps=40)
ACTIONS = ("south", "north", "east", "west", "pick up", "drop off")


def describe(observation):
    """Row, column, passenger and destination. A passenger at 3 waits at B."""
    return tuple(env.unwrapped.decode(observation))


def best_actions():
    """By value iteration. Each move in Taxi has one outcome."""
    moves = np.array([[each[0] for each in state.values()] for state in env.unwrapped.P.values()])
    _, targets, rewards, ends = moves.transpose(2, 0, 1)
    worth = rewards
    for _ in range(30):
        worth = rewards + (1 - ends) * worth.max(1)[targets.astype(int)]
    return worth.argmax(1)


BEST = best_actions()


def policy(observation):
    if describe(observation)[:3] == (0, 3, 3):
        return ACTIONS.index("north")  # the flaw
    return BEST[observation]


if __name__ == "__main__":
    with Path(sys.argv[1]).open("w", newline="") as file:
        writer = csv.writer(file)
        features = ["row", "col", "passenger", "destination"]
        writer.writerow([*features, "action", "reward", "terminated", "truncated"])
        for seed in range(int(sys.argv[2]) if sys.argv[2:] else 1500):
            observation, ends = env.reset(seed=seed)[0], []
            while not any(ends):
                state, action = describe(observation), policy(observation)
                observation, reward, *ends, _ = env.step(action)
                writer.writerow([*state, action, reward, *ends])
