"""Train a Stable-Baselines3 agent for a few seconds, save it, and record what it does.

python examples/stable_baselines3_agent.py
policylens summarize cartpole.csv --out cartpole.html
"""

import gymnasium
import torch
from stable_baselines3 import PPO

import policylens

model = PPO("MlpPolicy", "CartPole-v1", n_steps=512, learning_rate=1e-3, seed=0, device="cpu")
model.learn(6_000).save("cartpole.zip")

with policylens.Recorder(
    gymnasium.make("CartPole-v1"),
    "cartpole.csv",
    feature_names=["position", "velocity", "angle", "angular_velocity"],
    action_names=["push left", "push right"],
) as env:
    observation, _ = env.reset(seed=0)
    for _ in range(2_000):
        action, _ = model.predict(observation)
        with torch.no_grad():  # optional: these let the summary find the critical states
            tensor, _ = model.policy.obs_to_tensor(observation)
            value = model.policy.predict_values(tensor)
            probabilities = model.policy.get_distribution(tensor).distribution.probs
        observation, _, terminated, truncated, _ = env.step(
            action, value=value, probabilities=probabilities
        )
        if terminated or truncated:
            observation, _ = env.reset()
