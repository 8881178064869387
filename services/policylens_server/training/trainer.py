"""The training subprocess, and the only entry to torch.

The leader reads its inputs from a folder and writes its results there. It sends the worker events,
each a line of JSON. Followers join it through torch.distributed.
"""

import argparse
import json
import logging
import os
import sys
import threading
import time
import warnings
from functools import partial
from pathlib import Path
from typing import Any, TextIO

import torch

from policylens.v1.models_pb2 import Model
from policylens_server import npz
from policylens_server.child import end_with
from policylens_server.configs.schema import GameConfig
from policylens_server.envs.registry import make_vector
from policylens_server.envs.spec import EnvironmentSpec
from policylens_server.errors import RefusedError
from policylens_server.explain.unfamiliar import find_landmarks
from policylens_server.models.contract import GRAPH, WEIGHTS
from policylens_server.models.description import to_metadata
from policylens_server.sct.learning import distributed
from policylens_server.sct.learning.export import export, own_play
from policylens_server.sct.learning.run import Run
from policylens_server.training import files

CURVE_POINTS = 500
REPORT_SECONDS = 0.25
_events: TextIO = sys.stdout  # until `main` connects it to the worker


def lead(folder: Path, meeting: str, remote: int) -> None:
    inputs = {name: (folder / name).read_bytes() for name in files.INPUTS}
    config = GameConfig.model_validate_json(inputs[files.SETTINGS])
    if config.device == "cuda":
        distributed.check_gpus(max(1, config.processes - remote))
    if config.processes > 1:
        _emit(stage="waiting for the other processes")
        distributed.lead(meeting, config.processes, config.device)
        for data in inputs.values():
            distributed.broadcast(data)
    run = _prepare(inputs, rank=0)
    if not inputs[files.START]:
        reported = 0.0
        for stage, done, total in run.warm_up():
            if time.monotonic() > reported + REPORT_SECONDS:
                reported = time.monotonic()
                _emit(stage=stage, done=done, total=total)
        _hand_over_checkpoint(run, folder)

    _emit(stage="training", done=run.steps, total=run.total_steps)
    spacing = max(1, run.total_steps // run.steps_per_update // CURVE_POINTS) * run.steps_per_update
    while run.steps < run.total_steps:
        metrics = run.update()
        plotted = run.steps == run.total_steps or run.steps % spacing == 0
        _emit(
            stage="training",
            done=run.steps,
            total=run.total_steps,
            metrics=metrics,
            plot=plotted,
            warnings=run.monitor.warnings(),
        )
        _hand_over_checkpoint(run, folder)

    _emit(stage="exporting")
    model, agent = Model.FromString(inputs[files.DESCRIPTION]), run.agent
    background = run.guider_trainer.guider.background[: agent.grid.height]
    model.background = background.byte().cpu().numpy().tobytes()
    model.history, model.keep, model.steps = agent.history, agent.slots, model.steps + run.steps
    model.landmarks.CopyFrom(find_landmarks(run.make_vector, agent.grid, config.guidance.frames))
    if agent.usual_votes is not None:
        model.usual_votes[:] = agent.usual_votes.flatten().tolist()
    frames = own_play(agent, run.make_vector)
    (folder / WEIGHTS).write_bytes(run.weights())
    (folder / files.DESCRIPTION).write_bytes(model.SerializeToString())
    (folder / GRAPH).write_bytes(export(agent, frames, to_metadata(model)))


def follow(meeting: str) -> None:
    rank = distributed.join(meeting)
    inputs = {name: distributed.broadcast(None) for name in files.INPUTS}
    run = _prepare(inputs, rank)
    if not inputs[files.START]:
        for _ in run.warm_up():
            pass
    while run.steps < run.total_steps:
        run.update()


def _prepare(inputs: dict[str, bytes], rank: int) -> Run:
    config = GameConfig.model_validate_json(inputs[files.SETTINGS])
    annotations = None
    if inputs[files.ANNOTATIONS]:
        arrays = npz.unpack(inputs[files.ANNOTATIONS])
        annotations = arrays["frames"], arrays["labels"]
    model = Model.FromString(inputs[files.DESCRIPTION])
    make = partial(make_vector, model.environment)
    run = Run(config, EnvironmentSpec.of(model), make, annotations, rank)
    if inputs[files.START]:
        run.restore(inputs[files.START])
    if inputs[files.ENCODER_ONLY]:
        run.total_steps = 0
    return run


def _hand_over_checkpoint(run: Run, folder: Path) -> None:
    """The worker stores only some, but always has the latest, to store at once if the run stops."""
    (folder / f"{run.steps}.checkpoint").write_bytes(run.checkpoint())
    _emit(checkpoint=run.steps, urgent=run.steps in (0, run.total_steps))


def _emit(**event: Any) -> None:
    print(json.dumps(event), file=_events, flush=True)


def main() -> None:
    global _events
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "meeting", help="where a run's processes meet: file://PATH or tcp://HOST:PORT"
    )
    parser.add_argument("--lead", type=Path, metavar="FOLDER")
    parser.add_argument("--remote", type=int, default=0, help="followers on other machines")
    parser.add_argument("--worker", type=int, metavar="PID", help="the parent, to end with")
    parser.add_argument("--events", type=int, metavar="FD", help="where the worker reads events")
    arguments = parser.parse_args()
    if arguments.events:
        _events = os.fdopen(arguments.events, "w")
    watch = threading.Thread(target=end_with, args=(arguments.worker, arguments.lead), daemon=True)
    if arguments.worker:
        watch.start()

    torch.set_num_threads(1)  # its tensors are small: more processes scale, more threads do not
    torch.set_flush_denormal(True)
    # The exporter warns of its own internals and of libraries that we do not use.
    logging.getLogger("torch.onnx").setLevel(logging.ERROR)
    warnings.simplefilter("ignore")
    try:
        if arguments.lead:
            lead(arguments.lead, arguments.meeting, arguments.remote)
        else:
            follow(arguments.meeting)
    except RefusedError as error:
        _emit(error=str(error))
        raise SystemExit(1) from None
    except OSError:
        if arguments.worker:  # if its death broke the pipe, the watch ends this process quietly
            watch.join(10)
        raise


if __name__ == "__main__":
    main()
