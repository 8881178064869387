"""MLServer. Arguments: MODEL.onnx PORT."""

import asyncio

import exported
import numpy as np
import uvloop
from mlserver import MLModel, MLServer, ModelSettings, Settings, raw
from mlserver.codecs import NumpyCodec
from mlserver.types import InferenceResponse

# Left alone, MLServer unpacks raw bytes into a Python int for each pixel, which would take most
# of its time. This keeps each request's pixels as one item.
raw.unpack = lambda _, data: [data]
SHAPE = (-1, *exported.SESSION.get_inputs()[0].shape[1:])


class Agent(MLModel):
    async def predict(self, payload):
        frames = np.frombuffer(b"".join(payload.inputs[0].data), np.uint8).reshape(SHAPE)
        outputs = [NumpyCodec.encode_output(*item) for item in exported.run(frames).items()]
        return InferenceResponse(model_name=self.name, outputs=outputs)


async def main():
    settings = Settings(
        host="127.0.0.1",
        grpc_port=exported.PORT,
        grpc_max_message_length=2**28,
        http_port=0,
        metrics_endpoint=None,
        parallel_workers=0,  # its worker pool copies every request, and there is no core to spare
        debug=False,
    )
    model = ModelSettings(name="agent", implementation=Agent)
    await MLServer(settings).start([model])


asyncio.set_event_loop_policy(uvloop.EventLoopPolicy())
asyncio.run(main())
