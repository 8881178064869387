"""The RenderEpisode call: steps in, and a video and pages out."""

from collections.abc import AsyncIterator
from pathlib import Path

from policylens.v1 import inference_pb2 as api
from policylens.v1.models_pb2 import Model
from policylens_common.constants import CHUNK_BYTES
from policylens_server.models.contract import reads_frames
from policylens_server.render.episode import EpisodeRenderer
from policylens_server.render.state_page import StatePage
from policylens_server.rpc.transfer import next_message
from policylens_server.scratch import needing_room, scratch_folder
from policylens_server.threads import ThreadPool


async def render_episode(
    model: Model,
    header: api.EpisodeHeader,
    steps: AsyncIterator[api.RenderEpisodeRequest],
    threads: ThreadPool,
) -> AsyncIterator[api.RenderEpisodeResponse]:
    """It takes a thread for one step at a time, so a silent caller holds none."""
    with needing_room("draw the episode"), scratch_folder() as folder:
        episode = await threads.run(_renderer, model, header, folder)
        while (request := await next_message(steps)) is not None:
            await threads.run(episode.add, request.step)
            if len(episode.page) % 50 == 0:
                yield api.RenderEpisodeResponse(steps_drawn=len(episode.page))
        for file, path in (await threads.run(episode.finish)).items():
            with path.open("rb") as source:
                while chunk := await threads.run(source.read, CHUNK_BYTES):
                    yield api.RenderEpisodeResponse(file=file, chunk=chunk)


def _renderer(model: Model, header: api.EpisodeHeader, folder: Path) -> EpisodeRenderer | StatePage:
    return (EpisodeRenderer if reads_frames(model) else StatePage)(model, header, folder)
