"""What a server measures. Until `enable`, a measurement does nothing and Prometheus is not loaded.

docs/monitoring.md describes each. A histogram's series end in _bucket, _sum and _count.
"""

from collections.abc import Sequence
from typing import Any, Literal

SECONDS = (0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 10, 60, 600)
ALL: list["Metric"] = []
REPORTED: dict[int, Any] = {}  # the latest `samples` of each other worker


class Metric:
    def __init__(
        self,
        kind: Literal["Counter", "Gauge", "Histogram"],
        name: str,
        description: str,
        labels: Sequence[str] = (),
        **options: Any,
    ) -> None:
        self.kind, self.name, self.description = kind, f"policylens_{name}", description
        self.labels, self.options = labels, options
        self.collector: Any = None
        self._series: dict[tuple[str, ...], Any] = {}  # Prometheus' own look-up is slow
        ALL.append(self)

    def add(self, amount: float, *labels: str) -> None:
        if self.collector is not None:
            self._of(labels).inc(amount)

    def set(self, value: float, *labels: str) -> None:
        if self.collector is not None:
            self._of(labels).set(value)

    def observe(self, value: float, *labels: str) -> None:
        if self.collector is not None:
            self._of(labels).observe(value)

    def remove(self, *labels: str) -> None:
        if self._series.pop(labels, None) is not None:
            self.collector.remove(*labels)

    def _of(self, labels: tuple[str, ...]) -> Any:
        if labels not in self._series:
            self._series[labels] = self.collector.labels(*labels) if labels else self.collector
        return self._series[labels]


# `method` is such as policylens.v1.InferenceService/Explain, and `code` such as NOT_FOUND.
CALLS = Metric("Counter", "calls_total", "Calls that have ended", ["method", "code"])
CALL_SECONDS = Metric(
    "Histogram", "call_seconds", "Length of a call or a whole stream", ["method"], buckets=SECONDS
)
OPEN_CALLS = Metric("Gauge", "open_calls", "Calls and streams in progress", ["method"])

FRAME_SECONDS = Metric(
    "Histogram", "frame_seconds", "From a stream's frame to its reply", buckets=SECONDS
)
BATCH_SIZE = Metric(
    "Histogram", "batch_size", "Frames run together", buckets=(1, 2, 4, 8, 16, 32, 64)
)
PROVIDER = Metric("Gauge", "provider", "1 for the device that runs models: cpu or cuda", ["device"])

# `model` is such as pong@2. What-ifs and audits are not counted.
DECISIONS = Metric("Counter", "decisions_total", "Decisions that a model has made", ["model"])
WARNED_DECISIONS = Metric(
    "Counter", "warned_decisions_total", "Decisions that came with a warning", ["model"]
)
ACTIONS = Metric("Counter", "actions_total", "Times an action was chosen", ["model", "action"])
VOTES = Metric(
    "Counter", "concept_votes_total", "Summed sizes of a concept's votes", ["model", "concept"]
)

# `kind` is training or summary. Every worker reports the same queue, so take the maximum.
PENDING_JOBS = Metric("Gauge", "pending_jobs", "Jobs queued or running, in the store", ["kind"])
RUNNING_JOBS = Metric("Gauge", "running_jobs", "Jobs that this process is running", ["kind"])
JOB_PROGRESS = Metric("Gauge", "job_progress", "Of a running job, 0 to 1", ["kind", "job_id"])
JOBS_ENDED = Metric(
    "Counter", "jobs_ended_total", "Jobs that succeeded or failed here", ["kind", "state"]
)

STORE_ERRORS = Metric("Counter", "store_errors_total", "Store operations that failed")
REDIS_DOWN = Metric("Gauge", "redis_down", "1 while a configured Redis is out of reach")


def enable() -> None:
    import prometheus_client

    prometheus_client.disable_created_metrics()  # type: ignore[no-untyped-call]
    for metric in ALL:
        kind = getattr(prometheus_client, metric.kind)
        metric.collector = kind(metric.name, metric.description, metric.labels, **metric.options)


def start(host: str, port: int) -> int:
    """Serves the metrics from a thread, and gives the port."""
    from prometheus_client import CollectorRegistry, start_http_server

    from policylens_server.telemetry.pooled import Pooled

    enable()
    registry = CollectorRegistry(auto_describe=True)
    registry.register(Pooled(REPORTED))
    return start_http_server(port, host, registry)[0].server_port


def samples() -> Sequence[object]:
    """What a worker reports to the first."""
    if CALLS.collector is None:
        return []
    from policylens_server.telemetry import pooled

    return pooled.samples()
