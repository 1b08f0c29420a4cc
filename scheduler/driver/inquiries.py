"""What only the leader's memory knows of jobs and batches. A route asks for it with an `Inquiry`,
which the leader looks up itself and a follower sends to the leader."""

from msgspec import Struct

from ..core.scheduling.estimates import Estimate
from ..model.messages import Reading
from ..model.records import Job
from ..model.views import Waiting
from .view import ClusterView

PATH = "/api/v1/server/inquiries"


class Inquiry(Struct, omit_defaults=True):
    """The jobs and batches for which each field of `Findings` is wanted."""

    job_reasons: list[Job] = []
    estimates: list[Job] = []
    stopping: list[int] = []
    use: list[int] = []
    batch_reasons: list[int] = []
    finishes: list[int] = []

    def __len__(self) -> int:
        return sum(len(getattr(self, name)) for name in self.__struct_fields__)

    def include(self, other: "Inquiry") -> None:
        for name in self.__struct_fields__:
            getattr(self, name).extend(getattr(other, name))


class Findings(Struct, frozen=True, omit_defaults=True):
    """By a job's key or a batch's id. Several requests may share the values, so change none."""

    job_reasons: dict[int, Waiting | None] = {}
    estimates: dict[int, Estimate] = {}
    stopping: set[int] = set()
    use: dict[int, tuple[int, list[Reading]] | None] = {}
    batch_reasons: dict[int, Waiting | None] = {}
    finishes: dict[int, int | None] = {}

    def only_for(self, asked: Inquiry) -> "Findings":
        """One request's part. Another may have read as waiting a job that this read as running."""
        return Findings(
            {job.key: self.job_reasons[job.key] for job in asked.job_reasons},
            {job.key: self.estimates[job.key] for job in asked.estimates},
            self.stopping.intersection(asked.stopping),
            {key: self.use[key] for key in asked.use},
            {batch_id: self.batch_reasons[batch_id] for batch_id in asked.batch_reasons},
            {batch_id: self.finishes[batch_id] for batch_id in asked.finishes},
        )


class TimedFindings(Struct):
    """`seconds` is how long the leader took to look them up."""

    findings: Findings
    seconds: float


def look_up(view: ClusterView, asked: Inquiry) -> Findings:
    waiting = {job.key: job for job in asked.job_reasons}
    return Findings(
        dict(zip(waiting, view.why_waiting(waiting.values()), strict=True)),
        {job.key: view.estimate(job) for job in asked.estimates},
        set(filter(view.is_stopping, asked.stopping)),
        {key: view.running_use(key) for key in asked.use},
        {batch_id: view.why_nothing_runs(batch_id) for batch_id in set(asked.batch_reasons)},
        {batch_id: view.estimated_finish(batch_id) for batch_id in set(asked.finishes)},
    )
