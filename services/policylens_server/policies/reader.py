"""What decodes callers' observations for a policy, whatever their kind."""

import math
from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from policylens.v1.inference_pb2 import Frame, StreamManyRequest
from policylens_server.errors import InvalidInputError, RefusedError
from policylens_server.models.contract import Observation

Refusals = dict[int, RefusedError]  # by game


class Reader(ABC):
    """Holds the newest observation of each of n games. One that it refuses changes nothing."""

    name: str  # of the observations, as KServe's input
    observations: NDArray[Any]  # [n, ...]

    @abstractmethod
    def decode(self, frame: Frame) -> Observation:
        """One whole observation."""

    @abstractmethod
    def show(self, observations: NDArray[Any]) -> None:
        """Takes every game's, as they are."""

    def unstack(self, frames: Sequence[Frame]) -> Sequence[Frame]:
        """A call's observations. Only the model can tell whether one array holds several."""
        return frames

    def read_array(self, observations: NDArray[Any]) -> Refusals:
        """Takes every game's, from a caller."""
        self.show(observations)
        return {}

    def read(self, frame: Frame, sequence: int) -> None:
        """Takes the observation of a lone game, from message number `sequence` of its stream."""
        self.show(self.decode(frame)[None])

    def read_many(self, request: StreamManyRequest) -> Refusals:
        """Takes every game's. This reads a request's list; each kind reads its own packed form."""
        frames, count = request.each.frames, len(self.observations)
        if len(frames) != count:
            raise InvalidInputError(f"the request has {len(frames):,} frames, for {count:,} games")
        if any(frame.action_mask or frame.HasField("delta") for frame in frames):
            raise InvalidInputError(
                "`each` takes no deltas or masks: use `frames` and `action_masks`"
            )
        observations = self.observations.copy()
        refusals: Refusals = {}
        for game, frame in enumerate(frames):
            try:
                observations[game] = self.decode(frame)
            except InvalidInputError as error:
                refusals[game] = error
        self.show(observations)
        return refusals

    def inputs(self) -> Any:
        """For `Policy.step`."""
        return self.observations

    def settle(self, refused: Sequence[int]) -> None:  # noqa: B027
        """The policy has taken `inputs`, but for those of the `refused` games."""

    def forget(self) -> None:  # noqa: B027
        """The policy's memory is of observations that this reader has not had."""

    @staticmethod
    def join(inputs: Sequence[Any]) -> Any:
        """Several readers' inputs as one."""
        return np.concatenate(inputs)


def unpack(data: bytes, name: str, kind: str, *shape: int) -> NDArray[Any]:
    if len(data) != (size := math.prod(shape) * np.dtype(kind).itemsize):
        raise InvalidInputError(
            f"`{name}` has {len(data):,} bytes, but {np.dtype(kind)} {list(shape)} has {size:,}"
        )
    return np.frombuffer(data, kind).reshape(shape)
