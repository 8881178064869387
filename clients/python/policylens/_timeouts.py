"""How long a client waits for a server, and which calls it tries again."""

import json
import re
import threading
from collections.abc import Callable, Iterable, Iterator
from typing import Any

from policylens.v1 import inference_pb2, jobs_pb2, models_pb2, summarizer_pb2, training_pb2

TIMEOUT_SECONDS = 30.0
PING_SECONDS = 30
PING_TIMEOUT_SECONDS = 10

_PROTOS = (inference_pb2, jobs_pb2, models_pb2, summarizer_pb2, training_pb2)
_QUICK = re.compile(r"/policylens\.v1\.\w+/(Get|List|Explain|WhatIf)")
_REPEATABLE = re.compile(r"Get|List|Explain|WhatIf|BatchExplain|Check|Download|Render|Watch")
_RETRIES = {
    "maxAttempts": 4,
    "initialBackoff": "0.1s",
    "maxBackoff": "1s",
    "backoffMultiplier": 2,
    "retryableStatusCodes": ["UNAVAILABLE"],
}
_SERVICES = [service for proto in _PROTOS for service in proto.DESCRIPTOR.services_by_name.values()]
_RETRIED = [
    {"service": service.full_name, "method": method.name}
    for service in _SERVICES
    for method in service.methods
    if _REPEATABLE.match(method.name) and not method.client_streaming
]
_SERVICE_CONFIG = {"methodConfig": [{"name": _RETRIED, "retryPolicy": _RETRIES}]}
RETRIES_AND_PINGS = [
    ("grpc.service_config", json.dumps(_SERVICE_CONFIG)),
    # gRPC retries only a request that fits this buffer. Its default holds two of Atari's frames.
    ("grpc.per_rpc_retry_buffer_size", 16 * 2**20),
    ("grpc.keepalive_time_ms", PING_SECONDS * 1000),
    ("grpc.keepalive_timeout_ms", PING_TIMEOUT_SECONDS * 1000),
    ("grpc.http2.ping_timeout_ms", PING_TIMEOUT_SECONDS * 1000),
    ("grpc.http2.max_pings_without_data", 0),  # no limit
]


def is_quick(path: str) -> bool:
    """Whether a call gets a deadline.

    It is set on each call, since gRPC 1.86 lets a service config's `timeout` expire at once.
    """
    return bool(_QUICK.match(path))


class Watchdog:
    """Cancels a stream whose caller has waited `seconds` for the answer to a request.

    A deadline of gRPC's would bound the whole stream, and a gateway answers pings itself.
    """

    CHECKS = 10  # checks in `seconds`; unlike a clock, a count stops while the process is suspended

    def __init__(self, seconds: float) -> None:
        self.expired = False
        self._seconds, self._over = seconds, threading.Event()
        self._sent = self._answered = 0
        self._waiting = False

    def requests(self, requests: Iterable[Any]) -> Iterator[Any]:
        for request in requests:
            self._sent += 1
            yield request

    def replies(self, call: Any) -> Iterator[Any]:
        threading.Thread(target=self._watch, args=[call.cancel], daemon=True).start()
        try:
            self._waiting = True
            for reply in call:
                self._waiting = False
                self._answered += 1
                yield reply
                self._waiting = True
        finally:
            self._over.set()

    def _watch(self, cancel: Callable[[], object]) -> None:
        checks = 0
        while checks <= self.CHECKS:
            answered = self._answered
            if self._over.wait(self._seconds / self.CHECKS):
                return
            stuck = self._waiting and self._sent > self._answered == answered
            checks = checks + 1 if stuck else 0
        self.expired = True
        cancel()
