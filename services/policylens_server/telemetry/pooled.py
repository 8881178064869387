"""One page of metrics for all the workers of a server."""

from collections.abc import Iterator, Mapping

from prometheus_client import REGISTRY, Metric
from prometheus_client.registry import Collector

Samples = list[tuple[str, str, dict[str, str], float]]  # family, name, labels and value
# Other gauges, such as the device and the queue, are the same in every worker.
SUMMED_GAUGES = ("policylens_open_calls", "process_resident_memory_bytes")


def samples() -> Samples:
    """Those of this process that add up over workers."""
    return [
        (family.name, sample.name, sample.labels, sample.value)
        for family in REGISTRY.collect()
        if family.type in ("counter", "histogram") or family.name in SUMMED_GAUGES
        for sample in family.samples
    ]


class Pooled(Collector):
    """This process's metrics, plus what each other worker last reported."""

    def __init__(self, reported: Mapping[int, Samples]) -> None:
        self._reported = reported

    def collect(self) -> Iterator[Metric]:
        others = [sample for report in list(self._reported.values()) for sample in report]
        for family in REGISTRY.collect():
            totals = {(s.name, frozenset(s.labels.items())): s.value for s in family.samples}
            for owner, name, labels, value in others:
                if owner == family.name:
                    key = name, frozenset(labels.items())
                    totals[key] = totals.get(key, 0) + value
            pooled = Metric(family.name, family.documentation, family.type)
            for (name, pairs), value in totals.items():
                pooled.add_sample(name, dict(pairs), value)
            yield pooled
