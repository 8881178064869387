"""InferenceService."""

from collections.abc import AsyncIterator, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import grpc

from policylens.patches import Pixels
from policylens.v1 import inference_pb2 as api
from policylens.v1.inference_pb2_grpc import (
    InferenceServiceServicer,
    add_InferenceServiceServicer_to_server,
)
from policylens_server.errors import LimitError, RefusedError
from policylens_server.inference.batcher import Batcher
from policylens_server.inference.catalogue import Catalogue
from policylens_server.inference.episode import render_episode
from policylens_server.inference.game import Game, read_history
from policylens_server.inference.replies import Replier
from policylens_server.inference.screen import read_screen
from policylens_server.inference.sessions import choose_device
from policylens_server.inference.what_if import hide
from policylens_server.platform.host import Host
from policylens_server.platform.statuses import status_of


def mount(host: Host) -> None:
    servicer = InferenceServicer(host)
    host.mount(add_InferenceServiceServicer_to_server, servicer, api.DESCRIPTOR)
    host.keep_running(servicer.catalogue.tidy)


class InferenceServicer(InferenceServiceServicer):
    def __init__(self, host: Host) -> None:
        self.host = host
        self.catalogue = Catalogue(host, choose_device(host.settings.device))
        self.calls = 0

    async def Explain(self, request: api.ExplainRequest, context: object) -> api.Explanation:
        with self._admitted():
            batcher = await self.catalogue.get(request.model)
            return await _explain(
                batcher, read_history(request.frames, batcher.engine), request.options
            )

    async def StreamExplain(self, request_iterator: object, context: Any) -> None:
        # Reading and writing through the context skips two layers of generators for each frame.
        # One request is read at a time, so a slow reader holds up only itself.
        with self._admitted():
            request = await context.read()
            if request is grpc.aio.EOF:
                return
            game = Game(await self.catalogue.get(request.model))
            engine, sequence = game.batcher.engine, 0
            replier = Replier(engine, api.ExplainOptions())
            while request is not grpc.aio.EOF:
                reply = api.StreamExplainResponse(
                    sequence=sequence, model_version=engine.model.version
                )
                try:
                    if request.HasField("options"):
                        replier = Replier(engine, request.options)
                    screen = read_screen(request.frame, engine.grid, sequence, game.screen)
                    decision = await game.advance(screen, request.new_episode)
                    await game.explain(decision, replier, reply.explanation)
                except RefusedError as error:
                    reply.error.CopyFrom(status_of(error))
                await context.write(reply)
                request, sequence = await context.read(), sequence + 1

    async def WhatIf(self, request: api.WhatIfRequest, context: object) -> api.WhatIfResponse:
        with self._admitted():
            batcher = await self.catalogue.get(request.model)
            frames = read_history(request.frames, batcher.engine)
            painted = await hide(request, frames, batcher)
            return api.WhatIfResponse(
                actual=await _explain(batcher, frames, request.options),
                imagined=await _explain(batcher, painted, request.options),
            )

    async def RenderEpisode(
        self, request_iterator: AsyncIterator[api.RenderEpisodeRequest], context: object
    ) -> AsyncIterator[api.RenderEpisodeResponse]:
        with self._admitted():
            async for reply in render_episode(request_iterator, self.host.models):
                yield reply

    @contextmanager
    def _admitted(self) -> Iterator[None]:
        if self.calls >= self.host.settings.max_inference_calls:
            raise LimitError(f"the server is at its limit of {self.calls} open streams and calls")
        self.calls += 1
        try:
            yield
        finally:
            self.calls -= 1


async def _explain(
    batcher: Batcher, frames: Sequence[Pixels], options: api.ExplainOptions
) -> api.Explanation:
    game, replier, reply = Game(batcher), Replier(batcher.engine, options), api.Explanation()
    await game.explain(await game.replay(frames), replier, reply)
    return reply
