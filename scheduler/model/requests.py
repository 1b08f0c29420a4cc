"""The changes that the API asks of the driver, as stored in `requests`."""

from typing import Any, Literal

import msgspec
from msgspec import Struct

from .errors import Problem
from .maintenance import Window
from .records import Resize
from .schedules import Firing, ScheduleChanges
from .sessions import SessionSpec
from .specs import CancelChoice, Dependency, SignalChoice
from .views import ProblemView


class Change(Struct, tag_field="change"):
    """Tags are stored. driver/handlers has a function for each kind."""


class Submit(Change, tag="submit", omit_defaults=True):
    batch_id: int
    firing: Firing | None = None


class CancelBatch(Change, tag="cancel_batch"):
    batch_id: int
    force: bool
    even_if_ended: bool = False


class AddJobs(Change, tag="add_jobs"):
    """`start_barrier` sets off the update's dependencies on earlier jobs. `reserved` is the number
    under which its ids were reserved, and the id that its first job has in fact."""

    batch_id: int
    n_barriers: int
    start_barrier: int | None
    upload: int | None
    reserved: tuple[int, int] | None = None
    left_out: dict[str, int] | None = None


class OfJobs(Change, kw_only=True):
    """Concerns a whole batch, or only a group or the job with this id."""

    batch_id: int
    group: str | None = None
    job_id: int | None = None


class Hold(OfJobs, tag="hold"):
    pass


class Release(OfJobs, tag="release"):
    pass


class Update(OfJobs, tag="update"):
    resize: Resize
    priority: int | None = None
    not_before: int | None = None
    name: str | None = None
    attributes: dict[str, str] | None = None
    depends_on: tuple[Dependency, ...] | None = None
    needs_any: bool | None = None
    singleton: bool | None = None
    max_running: int | None = None


class SendSignal(OfJobs, tag="signal"):
    signal: SignalChoice


class Requeue(Change, tag="requeue"):
    batch_id: int
    job_id: int
    hold: bool


class DeleteBatch(Change, tag="delete_batch"):
    batch_id: int


class CancelGroup(Change, tag="cancel_group"):
    batch_id: int
    group: str
    force: bool


class CancelMany(Change, tag="cancel"):
    which: CancelChoice
    of_everyone: bool


class CancelJob(Change, tag="cancel_job"):
    job: int


class EnterJob(Change, tag="enter_job"):
    """It changes nothing. It is the record that an admin has entered another user's job."""

    batch_id: int
    job_id: int
    session: SessionSpec


class SetFreeze(Change, tag="set_freeze"):
    frozen: bool
    reason: str | None


class PutUser(Change, tag="put_user"):
    name: str
    patch: dict[str, Any]


class DeleteUser(Change, tag="delete_user"):
    name: str


class PutProject(Change, tag="put_project"):
    name: str
    patch: dict[str, Any]


class AmendProject(Change, tag="amend_project"):
    """One step that depends on how the project stands, as Hail's billing routes take them."""

    name: str
    step: Literal["create", "close", "reopen", "delete", "add", "remove", "limit"]
    user: str = ""
    budget: float | None = None


class DeleteProject(Change, tag="delete_project"):
    name: str


class PutPool(Change, tag="put_pool"):
    name: str
    patch: dict[str, Any]


class PlanMaintenance(Change, tag="plan_maintenance"):
    """With no window, all are called off."""

    name: str
    window: Window | None


class DeletePool(Change, tag="delete_pool"):
    name: str


class ChangeInstance(Change, tag="change_instance"):
    name: str
    action: Literal["drain", "undrain", "delete"]


class PutVolume(Change, tag="put_volume"):
    name: str
    patch: dict[str, Any]


class DeleteVolume(Change, tag="delete_volume"):
    name: str


class PutSecret(Change, tag="put_secret"):
    name: str
    sealed: bytes


class DeleteSecret(Change, tag="delete_secret"):
    name: str


class PutSchedule(Change, tag="put_schedule"):
    owner: str
    name: str
    changes: ScheduleChanges


class DeleteSchedule(Change, tag="delete_schedule"):
    owner: str
    name: str


TokenKind = Literal["user", "pool"]


class AddToken(Change, tag="add_token"):
    kind: TokenKind
    owner: str
    token_id: str
    digest: str
    label: str | None = None
    expires_at: int | None = None


class SignOn(Change, tag="sign_on"):
    """`subject` is ISSUER#SUB. `projects` says of each whether they belong in it. The rest is of
    the token that their session stands for."""

    name: str
    subject: str
    may_join: bool
    projects: dict[str, bool]
    digest: str
    expires_at: int


class RevokeToken(Change, tag="revoke_token"):
    kind: TokenKind
    owner: str
    token_id: str


class Answer(Struct, frozen=True):
    """How a request ended, as the HTTP status and JSON body that answer it and its repeats."""

    status: int
    body: bytes

    @classmethod
    def of(cls, result: object, status: int = 200) -> "Answer":
        return cls(status, msgspec.json.encode(result))

    @classmethod
    def refusing(cls, problem: Problem) -> "Answer":
        body = ProblemView(problem.status, problem.code, problem.detail, list(problem.candidates))
        return cls.of(body, problem.status)

    def result(self) -> Any:
        """Raises a refusal."""
        body = msgspec.json.decode(self.body)
        if self.status >= 400:
            raise Problem(self.status, body["code"], body["detail"])
        return body
