"""The changes that the API asks of the driver: as stored in `requests`, and in a sentence."""

from typing import Any, Literal

import msgspec
from msgspec import Struct

from .errors import Problem
from .keys import split_key
from .policy import Window
from .records import Resize
from .schedules import Firing, ScheduleChanges
from .sessions import SessionSpec
from .specs import BatchChoice, CancelChoice, Dependency, SignalChoice
from .views import ProblemView

LONGEST_VALUE = 80
# A kind that is not here gets its name. {of} is a batch, a group or a job.
_SENTENCES = {
    "add_jobs": "Add jobs to {of}",
    "hold": "Hold {of}",
    "release": "Release {of}",
    "requeue": "Queue {of} again",
    "delete_batch": "Delete {of}",
    **dict.fromkeys(("cancel_batch", "cancel_group", "cancel_job"), "Cancel {of}"),
    "enter_job": "Enter {of}",
    "put_secret": "Set the secret {name}",
    "add_token": "Make the token {token_id} for {kind} {owner}",
    "revoke_token": "Revoke the token {token_id} of {kind} {owner}",
    "delete_schedule": "Delete the schedule {name} of {owner}",
    "sign_on": "Sign on as {name}",
}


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
    under which its ids were reserved, and the id that its first job has in fact. Jobs that
    `may_join` the line of earlier ones need no record of which update they came with."""

    batch_id: int
    n_barriers: int
    start_barrier: int | None
    upload: int | None
    reserved: tuple[int, int] | None = None
    left_out: dict[str, int] | None = None
    may_join: bool = False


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


class HoldMany(Change, tag="hold_many"):
    """Unless they are to be `held`, it releases them."""

    which: BatchChoice
    of_everyone: bool
    held: bool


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


class PutQos(Change, tag="put_qos"):
    name: str
    patch: dict[str, Any]


class DeleteQos(Change, tag="delete_qos"):
    name: str


class PutReservation(Change, tag="put_reservation"):
    name: str
    patch: dict[str, Any]


class DeleteReservation(Change, tag="delete_reservation"):
    name: str


class ChangeInstance(Change, tag="change_instance"):
    name: str
    action: Literal["drain", "undrain", "delete"]
    reason: str | None = None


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
    # The digest of the token with which it is made.
    maker: str | None = None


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


def summarise(kind: str, asked: dict[str, Any]) -> str:
    verb, _, noun = kind.partition("_")
    of = _jobs(asked)
    match kind, asked:
        case _ if kind in _SENTENCES:
            sentence = _SENTENCES[kind].format(of=of, **asked)
            return f"{sentence}, with force" if asked.get("force") else sentence
        case "submit", {"firing": {"name": name}}:
            return f"Submit {of}, for the schedule {name}"
        case "submit", _:
            return f"Submit {of}"
        case "set_freeze", {"frozen": frozen, "reason": reason}:
            sentence = f"{'Freeze' if frozen else 'Unfreeze'} the scheduler"
            return f"{sentence}: {reason}" if reason else sentence
        case "change_instance", {"action": action, "name": name}:
            return f"{action.capitalize()} the instance {name}"
        case "put_pool", {"patch": {"drained": bool(drained)} as patch, "name": name} if (
            len(patch) == 1
        ):
            return f"{'Drain' if drained else 'Undrain'} the pool {name}"
        case "plan_maintenance", {"window": {"from": start, "until": until}, "name": name}:
            return f"Plan maintenance of the pool {name}, from {start} until {until}"
        case "plan_maintenance", {"name": name}:
            return f"Call off the maintenance of the pool {name}"
        case "put_schedule", {"name": name, "owner": owner, "changes": changes}:
            rest = {field: value for field, value in changes.items() if field != "batch"}
            batch = ", with its batch" if "batch" in changes else ""
            return f"Set the schedule {name} of {owner}{batch}{_settings(rest)}"
        case "amend_project", {"name": name, "step": step, "user": user, "budget": budget}:
            return f"Change the project {name}: {step} {user or budget or ''}".strip()
        case "signal", {"signal": {"name": name}}:
            return f"Send {name} to {of}"
        case "update", {"resize": resize}:
            left_out = ("resize", "batch_id", "group", "job_id")
            rest = {n: v for n, v in asked.items() if v is not None and n not in left_out}
            return f"Update the {', '.join([*resize, *rest])} of {of}"
        case "cancel", {"which": which}:
            return f"Cancel batches{_settings(which)}"
        case "hold_many", {"which": which, "held": held}:
            return f"{'Hold' if held else 'Release'} batches{_settings(which)}"
        case _, {"name": name}:
            noun = "QOS" if noun == "qos" else noun
            action = "Set" if verb == "put" else verb.capitalize()
            return f"{action} the {noun} {name}{_settings(asked.get('patch', {}))}"
    return kind.replace("_", " ").capitalize()


def _jobs(asked: dict[str, Any]) -> str:
    batch, job = (
        split_key(asked["job"]) if "job" in asked else map(asked.get, ("batch_id", "job_id"))
    )
    group = f"the group {asked['group']} of " if asked.get("group") else ""
    return f"job {batch}.{job}" if job else f"{group}batch {batch}"


def _settings(patch: dict[str, Any]) -> str:
    def shown(value: object) -> str:
        if value is None:
            return "cleared"
        if isinstance(value, list) and all(isinstance(item, str | int) for item in value):
            value = ", ".join(map(str, value)) or "none"
        text = value if isinstance(value, str) else msgspec.json.encode(value).decode()
        return f"{text[:LONGEST_VALUE]}…" if len(text) > LONGEST_VALUE else text

    listed = "; ".join(f"{name.replace('_', ' ')} {shown(value)}" for name, value in patch.items())
    return f": {listed}" if listed else ""
