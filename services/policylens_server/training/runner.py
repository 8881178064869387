"""Runs a training job: starts the trainer, relays its progress and stores what it makes."""

import asyncio
import json
import os
import socket
import sys
import time
from collections.abc import AsyncIterator, Iterable, Sequence
from contextlib import AsyncExitStack, asynccontextmanager
from datetime import timedelta
from pathlib import Path
from typing import Any

from policylens.v1.jobs_pb2 import Progress
from policylens.v1.models_pb2 import Model
from policylens.v1.training_pb2 import ConceptTask, TrainingPlan
from policylens_server.configs.library import config_text, parse_config
from policylens_server.envs.registry import environment_named
from policylens_server.errors import NotFoundError, PreconditionError
from policylens_server.jobs.worker import Attempt
from policylens_server.models.contract import CONFIG, CURVE, GRAPH, WEIGHTS, grid_of
from policylens_server.rpc.host import Host
from policylens_server.scratch import scratch_folder
from policylens_server.storage.annotation_sets import AnnotationSets
from policylens_server.threads import ThreadPool
from policylens_server.training import curves, files
from policylens_server.training.checkpoints import Checkpoint, Checkpoints, starting_checkpoint
from policylens_server.training.concept_tasks import run_task
from policylens_server.training.concepts import annotate_play, with_concepts
from policylens_server.training.memory import check_memory
from policylens_server.training.plans import planned_model
from policylens_server.training.saver import Saver

STDERR = 2


class TrainingRun:
    def __init__(self, host: Host, attempt: Attempt, folder: Path) -> None:
        self.host, self.attempt, self.folder = host, attempt, folder
        self.plan = TrainingPlan.FromString(attempt.request)
        self.checkpoints = Checkpoints(host.store, attempt.id)
        self.saver = Saver(attempt, self.checkpoints, host.settings.checkpoint_seconds)
        self.warnings = list(attempt.progress.warnings)  # an earlier attempt's stay
        self.curve: curves.Curve = []
        self.stage, self.stage_start = "", (0.0, 0)  # the time and the count done
        self.earlier_seconds = 0.0

    async def run(self) -> str:
        version = await asyncio.to_thread(self.checkpoints.registered_version)
        if not version:  # or else an earlier attempt died with only its outcome left to record
            try:
                await self._train()
            finally:  # also if the job is cancelled, the server stops or the trainer dies
                await asyncio.to_thread(self.saver.close)
            version = await asyncio.to_thread(self._register)
        return f"models/{self.plan.model_id}@{version}"

    async def _train(self) -> None:
        await ThreadPool(1).run(self._settle_config)  # which ends its child if it is cancelled
        check_memory(self.host.settings, self.config, self.model, runs_here=True)
        await asyncio.to_thread(self._lay_out_inputs)
        settings = self.host.settings
        spread = settings.training_meeting and self.config.processes > 1
        meeting = (
            f"tcp://{settings.training_meeting}" if spread else f"file://{self.folder}/meeting"
        )
        remote = settings.training_followers if spread else 0
        async with AsyncExitStack() as processes:
            # Events have a socket of their own, since libraries print on stdout.
            ours, theirs = map(processes.enter_context, socket.socketpair())
            events, writer = await asyncio.open_connection(sock=ours)
            processes.callback(writer.close)
            options = (
                f"--events={theirs.fileno()}",
                f"--lead={self.folder}",
                f"--remote={remote}",
            )
            leader = await processes.enter_async_context(
                _trainer(meeting, *options, fds=[theirs.fileno()])
            )
            theirs.close()
            for _ in range(self.config.processes - 1 - remote):
                await processes.enter_async_context(_trainer(meeting))
            async for line in events:
                await self._handle(json.loads(line))
            if status := await leader.wait():
                raise PreconditionError(
                    f"the trainer stopped with status {status}; the server's log has its "
                    "output, and the job can be resumed from its last checkpoint"
                )

    def _settle_config(self) -> None:
        """Finds the concepts, if that is the plan and no checkpoint has them."""
        self.start = starting_checkpoint(self.host.jobs, self.attempt.id, self.plan)
        if self.plan.finds_concepts and self.start:
            self.plan.config = self.start.config
        elif self.plan.finds_concepts:
            task = ConceptTask(config=self.plan.config)
            report = run_task(task, self._report_share)
            self.plan.config = config_text(parse_config(report.config))
            self._warn(report.warnings)
        self.config = parse_config(self.plan.config)
        self.model = planned_model(self.plan, self.config)
        environment_named(self.config.environment.id)  # this worker may allow other packages

    def _warn(self, warnings: Iterable[str]) -> None:
        self.warnings = list(dict.fromkeys([*self.warnings, *warnings]))

    def _lay_out_inputs(self) -> None:
        start, annotations = b"", b""
        if self.plan.base_model:
            try:
                base, (start, curve) = self.host.models.load(self.plan.base_model, WEIGHTS, CURVE)
                self.model.steps, self.curve = base.steps, curves.from_csv(curve)
            except NotFoundError:
                if not self.start:
                    raise
                # The checkpoint has the weights. Its curve gives the base's steps, to within the
                # gap between two of its points.
                self.model.steps = max(int(self.start.curve[-1]["steps"]) - self.start.steps, 0)
        if self.start:
            start, self.curve = self.start.state, self.start.curve
        if self.plan.annotation_set:
            annotations = AnnotationSets(self.host.store).labels(
                self.plan.annotation_set, self.model.concepts, grid_of(self.model)
            )
        elif self.plan.imported_graph:
            annotations = annotate_play(self.plan, self._report_share)
        self.earlier_seconds = self.curve[-1]["seconds"] if self.curve else 0
        inputs = {
            files.SETTINGS: self.config.model_dump_json().encode(),
            files.ANNOTATIONS: annotations,
            files.START: start,
            files.DESCRIPTION: self.model.SerializeToString(),
            files.ENCODER_ONLY: b"yes" if self.plan.imported_graph else b"",
        }
        for name, data in inputs.items():
            (self.folder / name).write_bytes(data)

    def _report_share(self, done: float, stage: str) -> None:
        self.attempt.check_current()
        self.attempt.report_share(done, stage)

    async def _handle(self, event: dict[str, Any]) -> None:
        if "error" in event:
            self.saver.discard()  # a run that diverges may have spoilt its latest weights
            raise PreconditionError(event["error"])
        if "checkpoint" in event:
            await asyncio.to_thread(self._take_checkpoint, event["checkpoint"], event["urgent"])
            return
        plotted = event.pop("plot", False)
        self._warn(event.pop("warnings", ()))
        found = self.model.concepts if self.plan.finds_concepts else ()
        progress = Progress(**event, warnings=self.warnings, found_concepts=found)
        if progress.stage != self.stage:
            self.stage, self.stage_start = progress.stage, (time.monotonic(), progress.done)
        seconds = time.monotonic() - self.stage_start[0]
        if gained := progress.done - self.stage_start[1]:
            progress.rate = gained / seconds
            left = timedelta(seconds=(progress.total - progress.done) / progress.rate)
            progress.time_left.FromTimedelta(left)
        if plotted:
            steps = self.model.steps + progress.done
            self.curve.append(
                {"steps": steps, "seconds": self.earlier_seconds + seconds, **progress.metrics}
            )
        self.attempt.report(progress)

    def _take_checkpoint(self, steps: int, urgent: bool) -> None:
        path = self.folder / f"{steps}.checkpoint"
        found = self.plan.config if self.plan.finds_concepts else ""
        self.saver.offer(Checkpoint(steps, path.read_bytes(), list(self.curve), found), urgent)
        path.unlink()

    def _register(self) -> int:
        """Gives the model's version."""
        self.attempt.check_current()
        model = Model.FromString((self.folder / files.DESCRIPTION).read_bytes())
        contents = {name: (self.folder / name).read_bytes() for name in (GRAPH, WEIGHTS)}
        contents |= {
            CONFIG: self.plan.config.encode(),
            CURVE: curves.to_csv(self.curve),
        }
        if self.plan.imported_graph:
            model, contents = with_concepts(self.plan, model, contents)
        model.job = model.request_id = self.attempt.job.name
        version = self.host.models.register(self.plan.model_id, model, contents).version
        self.checkpoints.finish(version, self.curve)
        return version


async def train(host: Host, attempt: Attempt) -> str:
    with scratch_folder() as folder:
        return await TrainingRun(host, attempt, folder).run()


@asynccontextmanager
async def _trainer(
    meeting: str, *options: str, fds: Sequence[int] = ()
) -> AsyncIterator[asyncio.subprocess.Process]:
    # Processes on one machine talk over loopback alone.
    local = (
        {"GLOO_SOCKET_IFNAME": "lo"}
        if meeting.startswith("file:") and sys.platform == "linux"
        else {}
    )
    process = await asyncio.create_subprocess_exec(
        *(sys.executable, "-m", "policylens_server.training.trainer", meeting, *options),
        f"--worker={os.getpid()}",
        stdin=asyncio.subprocess.DEVNULL,
        stdout=STDERR,  # a command's stdout is for its result
        pass_fds=fds,
        env=local | {"OMP_NUM_THREADS": "1"} | dict(os.environ),
        process_group=0,  # Ctrl-C is for the worker, which decides what becomes of the job
    )
    try:
        yield process
    finally:
        if process.returncode is None:
            process.kill()
        await process.wait()
