"""Finds or checks concepts. It runs in the child that concept_tasks.py starts."""

import os

from policylens.v1.training_pb2 import ConceptTask
from policylens_common.env_packages import is_atari
from policylens_server import npz
from policylens_server.child import report_progress
from policylens_server.concepts import checks
from policylens_server.concepts.edits import edited
from policylens_server.concepts.partial_configs import complete
from policylens_server.concepts.parts import Motion
from policylens_server.concepts.random_play import RandomPlay, spread
from policylens_server.concepts.rules import label_pixels
from policylens_server.configs.library import check_config, read_settings, short_text
from policylens_server.envs.registry import describe
from policylens_server.render.concept_sheet import draw_report

CHECK_STEPS, CHECK_SAMPLES = 2400, 300
NICENESS = 5  # so that the server's other calls come first


def make_report(request: bytes) -> bytes:
    """The ConceptReport for a ConceptTask."""
    os.nice(NICENESS)
    task = ConceptTask.FromString(request)
    settings, text, warnings = read_settings(task.config), task.config, list[str]()
    if "concepts" in settings:
        config = check_config(settings)
        environment = config.environment.message()
        play = RandomPlay(environment, describe(environment), task.seed)
        may_pool = is_atari(environment.id) and environment.frame_skip > 1
        if may_pool and not environment.pool_frames and play.needs_pooling():
            warnings.append(checks.NEEDS_POOLING)
        sampled = play.watch(
            CHECK_STEPS, CHECK_SAMPLES, lambda done: report_progress(0.8 * done, "playing")
        )
        motion = Motion(sampled)
    else:
        config, motion, warnings = complete(settings, task.seed, report_progress)
        config = edited(config, task.edits)
        text = short_text(config)

    report_progress(0.9, "checking concepts")
    if task.annotations:
        arrays = npz.unpack(task.annotations)
        picks = spread(len(arrays["frames"]), CHECK_SAMPLES)
        frames, labels = arrays["frames"][picks], arrays["labels"][picks]
    else:
        frames = motion.sampled.thinned(2 * CHECK_SAMPLES).frames
        labels = label_pixels(frames, config.concepts)
    grid = config.grid(describe(config.environment.message()))
    marks = checks.Marks(config, grid, frames, labels)
    warnings += [*checks.unseen_concepts(marks), *checks.overflow(marks)]
    warnings += [warning for _, warning in checks.uncovered_movers(motion, marks)]
    return draw_report(marks, warnings, text).SerializeToString()
