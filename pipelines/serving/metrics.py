"""What /metrics shows. No label comes from a request, so a caller cannot add series."""

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, ProcessCollector

_SECONDS = (0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30)
_REQUESTS = (1, 2, 4, 8, 16, 32, 64, 128, 256)


class Metrics:
    def __init__(self) -> None:
        self.registry = registry = CollectorRegistry()
        ProcessCollector(registry=registry)
        self.requests = Counter("shapeline_requests", "Requests answered.", ["route", "status"], registry=registry)
        self.request_seconds = Histogram(
            "shapeline_request_seconds", "Time to answer a request.", ["route"], buckets=_SECONDS, registry=registry
        )
        self.open_requests = Gauge("shapeline_open_requests", "Unanswered requests.", ["route"], registry=registry)
        self.batch_requests = Histogram(
            "shapeline_batch_requests", "Requests in a batch.", buckets=_REQUESTS, registry=registry
        )
        self.model_version = Gauge("shapeline_model_version", "The version in service.", registry=registry)
        self.model_is_newest = Gauge(
            "shapeline_model_is_newest",
            "0 while the newest version cannot be served, or its folder cannot be read.",
            registry=registry,
        )
        self.refused_versions = Counter(
            "shapeline_refused_versions", "Versions that were damaged or did not load.", registry=registry
        )
        self.storage_errors = Counter(
            "shapeline_storage_errors", "Failures to read the folder of versions.", registry=registry
        )
