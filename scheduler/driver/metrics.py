"""What Prometheus sees. A scrape reads memory, and never the database."""

from collections import Counter as Tally
from collections import defaultdict
from collections.abc import Callable, Iterator
from functools import cache

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, ProcessCollector
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from ..core import allocation
from ..core.changes import Changes
from ..core.cluster import Cluster
from ..model.states import FINISHED, STATE_NAMES, name_counts

_FAST = (0.0005, 0.002, 0.01, 0.05, 0.25, 1, 5)
_SLOW = (0.01, 0.1, 1, 10, 60, 600, 3600, 21600, 86400)


class Metrics:
    def __init__(self) -> None:
        self.registry = CollectorRegistry()
        ProcessCollector(registry=self.registry)
        self._pass = self._histogram("loop_pass", "One pass of a loop", "loop")
        self._query = self._histogram("query", "One database statement", "name")
        self._http = self._histogram("http_request", "One HTTP request", "route")
        self._wait = self._histogram("queue_wait", "From submission to first start", "pool", _SLOW)
        self._failures = Counter(
            "fairq_loop_failures", "Passes that raised", ["loop"], registry=self.registry
        )
        self.reloads = Counter(
            "fairq_reloads", "Times that memory was loaded from the store", registry=self.registry
        )
        self.provider_errors = Counter(
            "fairq_provider_errors", "Calls that failed", ["kind", "call"], registry=self.registry
        )
        self.pool_depth = Gauge(
            "fairq_worker_pool_queue_depth", "Sends that wait for a task", registry=self.registry
        )
        self.loop_lag = Gauge(
            "fairq_event_loop_lag_seconds", "How late a timer last fired", registry=self.registry
        )

    def _histogram(
        self, name: str, what: str, label: str, buckets: tuple[float, ...] = _FAST
    ) -> Callable[[str], Histogram]:
        family = Histogram(
            f"fairq_{name}_seconds", what, [label], registry=self.registry, buckets=buckets
        )
        return cache(family.labels)

    def observe_pass(self, loop: str, seconds: float, failed: bool) -> None:
        self._pass(loop).observe(seconds)
        if failed:
            self._failures.labels(loop).inc()

    def observe_query(self, name: str, seconds: float) -> None:
        self._query(name).observe(seconds)

    def observe_http(self, route: str, seconds: float) -> None:
        self._http(route).observe(seconds)

    def observe_starts(self, changes: Changes) -> None:
        for attempt in changes.started:
            if attempt.job.attempts == 1:
                waited = attempt.started_at - attempt.line.batch.record.created_at
                self._wait(attempt.instance.pool).observe(waited / 1000)


class ClusterCollector(Collector):
    def __init__(self, current: Callable[[], Cluster]) -> None:
        self._current = current

    def collect(self) -> Iterator[Metric]:
        cluster = self._current()
        by_state = ["pool", "state"]
        jobs = GaugeMetricFamily("fairq_jobs", "Unfinished jobs", labels=by_state)
        finished = CounterMetricFamily("fairq_jobs_finished", "Jobs that ended", labels=by_state)
        instances = GaugeMetricFamily("fairq_instances", "Live instances", labels=by_state)
        free = GaugeMetricFamily("fairq_free_cores", "On healthy instances", labels=["pool"])
        failures = GaugeMetricFamily(
            "fairq_creation_failures", "In a row, since an instance last came up", labels=["pool"]
        )
        user_cores = GaugeMetricFamily(
            "fairq_user_cores", "Of users who have work", labels=["pool", "user", "kind"]
        )
        ended = {STATE_NAMES[state] for state in FINISHED}
        for name, pool in cluster.pools.items():
            for state, count in name_counts(pool.counts).items():
                (finished if state in ended else jobs).add_metric([name, state], count)
            machines = (pool.fleet.instances | pool.supply.instances).values()
            failures.add_metric([name], pool.supply.failures)
            tally = Tally(instance.state for instance in machines)
            for live_state in ("Pending", "Active", "Draining"):
                instances.add_metric([name, live_state], tally[live_state])
            free.add_metric([name], sum(i.free_cpu for i in machines if i.healthy) / 1000)
            by_user: defaultdict[tuple[str, str], float] = defaultdict(float)
            for share in allocation.shares(pool, cluster.now):
                for kind in (
                    ("running", "ready", "fair") if share.running_cores + share.ready_cores else ()
                ):
                    by_user[share.user, kind] += getattr(share, f"{kind}_cores")
            for labels, value in by_user.items():
                user_cores.add_metric([name, *labels], value)
        yield GaugeMetricFamily("fairq_frozen", "1 while frozen", value=cluster.freeze.frozen)
        yield from (jobs, finished, instances, free, failures, user_cores)
