"""Triton, through PyTriton. Arguments: MODEL.onnx PORT."""

import os
import socket
import sysconfig

import exported
import numpy as np
from pytriton.decorators import batch
from pytriton.model_config import ModelConfig, Tensor
from pytriton.triton import Triton, TritonConfig

# The libpython in PyTriton's wheel can be older than this Python's standard library needs.
os.environ["LD_PRELOAD"] = "/".join(sysconfig.get_config_vars("LIBDIR", "INSTSONAME"))
shape = tuple(exported.SESSION.get_inputs()[0].shape[1:])
example = exported.run(np.zeros((1, *shape), np.uint8))
with socket.create_server(("127.0.0.1", 0)) as free:
    http_port = free.getsockname()[1]
config = TritonConfig(
    grpc_address="127.0.0.1",
    grpc_port=exported.PORT,
    http_address="127.0.0.1",
    http_port=http_port,
    allow_metrics=False,
)
with Triton(config=config) as triton:
    triton.bind(
        "agent",
        batch(lambda frames: exported.run(frames)),
        inputs=[Tensor(name="frames", dtype=np.uint8, shape=shape)],
        outputs=[Tensor(name=n, dtype=a.dtype.type, shape=a.shape[1:]) for n, a in example.items()],
        config=ModelConfig(max_batch_size=64),
    )
    triton.serve()
