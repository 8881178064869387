"""Frames from which an encoder learns the concepts of an imported policy's game."""

from functools import partial
from itertools import islice

import numpy as np

from policylens.v1.training_pb2 import TrainingPlan
from policylens_server import npz
from policylens_server.child import report_progress
from policylens_server.concepts.rules import label_pixels
from policylens_server.configs.library import parse_config
from policylens_server.envs.registry import make_vector
from policylens_server.envs.vector import random_play
from policylens_server.models.contract import grid_of
from policylens_server.policies.network import Network
from policylens_server.policies.pixels import PixelPolicy
from policylens_server.policies.play import play_games
from policylens_server.policies.sessions import Runtime

MIN_FRAMES = 600  # the encoder will see no others, unlike one that PPO goes on with
GAP = 13  # steps between frames
SEED = 2**20  # clear of the small ones that evaluations use


def annotate(request: bytes) -> bytes:
    """An npz of frames and their rule-made labels, for a TrainingPlan. It runs in a child.

    Half are of random play. The rest are of the policy's own, which shows what random play never
    reaches, such as an emptied wall.
    """
    plan, runtime = TrainingPlan.FromString(request), Runtime()
    config, model = parse_config(plan.config), plan.imported_model
    half, grid = max(config.guidance.frames, MIN_FRAMES) // 2, grid_of(model)
    model.imported.samples_actions = True  # its best action alone may never start the game
    graph = plan.imported_plain_graph if model.imported.rewritten else plan.imported_graph
    policy = PixelPolicy(model, Network(graph, model.imported, runtime), None, runtime)
    played = []
    for step in islice(play_games(policy, SEED), 0, half * GAP, GAP):
        played.append(step.frame)
        report_progress(len(played) / half, "watching the policy play")
    at_random = random_play(partial(make_vector, model.environment), grid, half, SEED)
    frames = np.concatenate([grid.crop(at_random), played])
    return npz.pack({"frames": frames, "labels": label_pixels(frames, config.concepts)})
