"""Answers a what-if: the decision as it is, and with part of the input hidden."""

from policylens.v1.inference_pb2 import WhatIfRequest, WhatIfResponse
from policylens_server.errors import InvalidInputError
from policylens_server.explain.what_if import concept_index, paint_out, places_of, region_mask
from policylens_server.inference.batcher import Batcher
from policylens_server.inference.episode import Episode, explain_once, read_history


async def what_if(batcher: Batcher, request: WhatIfRequest) -> WhatIfResponse:
    model, frames = batcher.engine.model, read_history(request.frames, batcher.engine)
    if not (request.hidden_concepts or request.hidden_regions):
        raise InvalidInputError("name a concept or a region to hide")
    concepts = [concept_index(model, name) for name in set(request.hidden_concepts)]
    regions = region_mask(model, request.hidden_regions)
    episode, painted = Episode(batcher), []
    for frame in frames:
        decision = await episode.replay([frame])
        painted.append(paint_out(model, frame, places_of(decision.seen, concepts), regions))
    return WhatIfResponse(
        actual=await explain_once(batcher, frames, request.options),
        imagined=await explain_once(batcher, painted, request.options),
    )
