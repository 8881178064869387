"""The RenderEpisode call: steps in, and a video and pages out."""

import asyncio
from collections.abc import AsyncIterator

from policylens.v1 import inference_pb2 as api
from policylens_server.errors import InvalidInputError
from policylens_server.models.registry import ModelRegistry
from policylens_server.render.episode import EpisodeRenderer
from policylens_server.rpc.transfer import chunks


async def render_episode(
    requests: AsyncIterator[api.RenderEpisodeRequest], models: ModelRegistry
) -> AsyncIterator[api.RenderEpisodeResponse]:
    requests = aiter(requests)
    first = await anext(requests, None)
    if first is None or not first.HasField("header"):
        raise InvalidInputError("the first message must be the header")
    model = await asyncio.to_thread(models.get, first.header.model)
    episode = await asyncio.to_thread(EpisodeRenderer, model, first.header)
    async for request in requests:
        await asyncio.to_thread(episode.add, request.step)
        if len(episode.moments) % 50 == 0:
            yield api.RenderEpisodeResponse(steps_drawn=len(episode.moments))
    for file, data in (await asyncio.to_thread(episode.finish)).items():
        for chunk in chunks(data):
            yield api.RenderEpisodeResponse(file=file, chunk=chunk)
