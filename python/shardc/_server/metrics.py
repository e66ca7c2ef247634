"""The server's and the scheduler's figures, for Prometheus."""

from collections.abc import Callable, Iterator

from prometheus_client import CollectorRegistry, Counter, Histogram, ProcessCollector
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from shardc._llm.scheduler import Statistics

_SECONDS = tuple(0.005 * 2**power for power in range(18))
_COUNTERS = {
    "steps": "Steps of the model.",
    "prompt_tokens": "Tokens of prompts.",
    "generated_tokens": "Tokens that were generated.",
    "computed_tokens": "Tokens that went through the model.",
    "reused_tokens": "Tokens that were found in the KV cache.",
    "preemptions": "Sequences that gave up their pages, to start again later.",
}
_GAUGES = {
    "running": "Sequences that hold pages.",
    "waiting": "Sequences that wait for their turn.",
    "pages": "Pages of the KV cache.",
    "free_pages": "Pages that no sequence holds.",
}


class Metrics(Collector):
    def __init__(self, read_statistics: Callable[[], Statistics]) -> None:
        self._read_statistics = read_statistics
        self.registry = registry = CollectorRegistry()
        registry.register(self)
        ProcessCollector(registry=registry)
        self._requests = Counter(
            "shardc_requests", "Requests that were answered.", ["path", "status"], registry=registry
        )
        self._durations = Histogram(
            "shardc_request_seconds",
            "Time to the end of an answer.",
            ["path"],
            buckets=_SECONDS,
            registry=registry,
        )
        self.first_token = Histogram(
            "shardc_first_token_seconds",
            "Time to the first token of an answer.",
            buckets=_SECONDS,
            registry=registry,
        )

    def note_request(self, path: str, status: int, seconds: float) -> None:
        self._requests.labels(path, status).inc()
        self._durations.labels(path).observe(seconds)

    def collect(self) -> Iterator[Metric]:
        statistics = self._read_statistics()
        for family, names in ((CounterMetricFamily, _COUNTERS), (GaugeMetricFamily, _GAUGES)):
            for name, meaning in names.items():
                yield family(f"shardc_{name}", meaning, value=getattr(statistics, name))
