"""The RenderEpisode call: steps in, and a video and pages out."""

from collections.abc import AsyncIterator

from policylens.v1 import inference_pb2 as api
from policylens.v1.models_pb2 import Model
from policylens_server.models.contract import reads_frames
from policylens_server.render.episode import EpisodeRenderer
from policylens_server.render.state_page import StatePage
from policylens_server.rpc.transfer import chunks, next_message
from policylens_server.threads import ThreadPool


async def render_episode(
    model: Model,
    header: api.EpisodeHeader,
    steps: AsyncIterator[api.RenderEpisodeRequest],
    threads: ThreadPool,
) -> AsyncIterator[api.RenderEpisodeResponse]:
    """It takes a thread for one step at a time, so a silent caller holds none."""
    episode = await threads.run(_renderer, model, header)
    while (request := await next_message(steps)) is not None:
        await threads.run(episode.add, request.step)
        if len(episode.moments) % 50 == 0:
            yield api.RenderEpisodeResponse(steps_drawn=len(episode.moments))
    for file, data in (await threads.run(episode.finish)).items():
        for chunk in chunks(data):
            yield api.RenderEpisodeResponse(file=file, chunk=chunk)


def _renderer(model: Model, header: api.EpisodeHeader) -> EpisodeRenderer | StatePage:
    return EpisodeRenderer(model, header) if reads_frames(model) else StatePage(model, header)
