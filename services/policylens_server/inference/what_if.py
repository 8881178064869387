"""Answers a what-if: the decision as it is, and with part of the input hidden or changed."""

from dataclasses import replace

from policylens.v1.inference_pb2 import WhatIfRequest, WhatIfResponse
from policylens.v1.models_pb2 import Model
from policylens_server.errors import InvalidInputError
from policylens_server.inference.batcher import Batcher
from policylens_server.inference.decoding import decoding
from policylens_server.inference.episode import Episode, explain_once, read_history
from policylens_server.policies import frame_masker as painting
from policylens_server.policies.screens import Screen, screens_of
from policylens_server.policies.states import Observation, State, check_finite


async def what_if(batcher: Batcher, request: WhatIfRequest) -> WhatIfResponse:
    model = batcher.engine.model
    *earlier, last = history = await decoding(request.frames, read_history, request.frames, model)
    if isinstance(last, State):
        imagined = [*earlier, _changed(model, last, request)]
    else:
        imagined = await _painted(batcher, history, request)
    return WhatIfResponse(
        actual=await explain_once(
            batcher, history, request.options, len(request.frames), live=False
        ),
        imagined=await explain_once(
            batcher, imagined, request.options, len(request.frames), live=False
        ),
    )


async def _painted(
    batcher: Batcher, history: list[Observation], request: WhatIfRequest
) -> list[Observation]:
    model, grid = batcher.engine.model, batcher.engine.grid
    if request.set_features or not (request.hidden_concepts or request.hidden_regions):
        raise InvalidInputError("name a concept or a region to hide; a frame has no feature to set")
    concepts = [painting.concept_index(model, name) for name in set(request.hidden_concepts)]
    regions = painting.region_mask(model, request.hidden_regions)
    episode, frames = Episode(batcher), []
    for screen in history:
        assert isinstance(screen, Screen)
        seen = (await episode.advance(screen)).seen
        objects, hidden = painting.kept_places(seen), painting.places_of(seen, concepts)
        frames.append(painting.paint_out(grid, screen.frame, objects, hidden, regions))
    pairs = zip(screens_of(frames, grid), history, strict=True)
    return [replace(painted, allowed=screen.allowed) for painted, screen in pairs]


def _changed(model: Model, state: State, request: WhatIfRequest) -> State:
    if request.hidden_regions or not (request.set_features or request.hidden_concepts):
        raise InvalidInputError("name a feature to set or to hide; a state has no region")
    features, values = model.imported.features, state.values.copy()
    hidden = {painting.concept_index(model, name) for name in set(request.hidden_concepts)}
    for index, feature in enumerate(features):
        if feature.concept in hidden:
            values[index] = round(feature.mean) if feature.whole else feature.mean
    places = {feature.name.casefold(): index for index, feature in enumerate(features)}
    places |= {feature.name: index for index, feature in enumerate(features)}
    for name, value in request.set_features.items():
        if (place := places.get(name, places.get(name.casefold()))) is None:
            names = ", ".join(feature.name for feature in features[:24])
            raise InvalidInputError(f"{model.name} has no feature {name!r}: use {names}")
        values[place] = value
    return replace(state, values=check_finite(values, model))
