"""Flies the sample lander with two of its sensors swapped, and records what it saw and did.

    python examples/miswired_lander.py lunarlander-miswired.csv

It needs `pip install 'gymnasium[box2d]'`.
"""

import sys

import gymnasium
import numpy as np
import onnxruntime

import policylens

FEATURES = [
    *("x", "y", "x_velocity", "y_velocity"),
    *("angle", "angular_velocity", "left_leg", "right_leg"),
]
WIRING = [0, 1, 3, 2, 4, 5, 6, 7]

policy = onnxruntime.InferenceSession(policylens.sample("lunarlander-ppo.onnx"))
rng = np.random.default_rng(0)
env = gymnasium.wrappers.TransformObservation(
    gymnasium.make("LunarLander-v3"), lambda state: state[WIRING].round(3), None
)
with policylens.Recorder(env, sys.argv[1], feature_names=FEATURES) as env:
    for seed in range(12):
        state, done = env.reset(seed=seed)[0], False
        while not done:
            logits = policy.run(None, {policy.get_inputs()[0].name: state[None]})[0][0]
            state, _, landed, timed_out, _ = env.step(int(np.argmax(logits + rng.gumbel(size=4))))
            done = landed or timed_out
