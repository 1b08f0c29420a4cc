"""The changes that the API asks of the driver, as stored in `requests`."""

from typing import Any, Literal

import msgspec
from msgspec import Struct

from .errors import Problem
from .specs import CancelChoice
from .views import ProblemView


class _Change(Struct, tag_field="change"):
    pass


class Submit(_Change, tag="submit"):
    batch_id: int


class CancelBatch(_Change, tag="cancel_batch"):
    batch_id: int
    force: bool
    even_if_ended: bool = False


class AddJobs(_Change, tag="add_jobs"):
    """`start_barrier` sets off the update's dependencies on earlier jobs. `reserved` is the number
    under which its ids were reserved, and the id that its first job has in fact."""

    batch_id: int
    n_barriers: int
    start_barrier: int | None
    upload: int | None
    reserved: tuple[int, int] | None = None


class DeleteBatch(_Change, tag="delete_batch"):
    batch_id: int


class CancelGroup(_Change, tag="cancel_group"):
    batch_id: int
    group: str
    force: bool


class CancelMany(_Change, tag="cancel"):
    which: CancelChoice
    of_everyone: bool


class CancelJob(_Change, tag="cancel_job"):
    job: int


class SetFreeze(_Change, tag="set_freeze"):
    frozen: bool
    reason: str | None


class PutUser(_Change, tag="put_user"):
    name: str
    patch: dict[str, Any]


class DeleteUser(_Change, tag="delete_user"):
    name: str


class PutProject(_Change, tag="put_project"):
    name: str
    patch: dict[str, Any]


class AmendProject(_Change, tag="amend_project"):
    """One step that depends on how the project stands, as Hail's billing routes take them."""

    name: str
    step: Literal["create", "close", "reopen", "delete", "add", "remove", "limit"]
    user: str = ""
    budget: float | None = None


class DeleteProject(_Change, tag="delete_project"):
    name: str


class PutPool(_Change, tag="put_pool"):
    name: str
    patch: dict[str, Any]


class DeletePool(_Change, tag="delete_pool"):
    name: str


class ChangeInstance(_Change, tag="change_instance"):
    name: str
    action: Literal["drain", "undrain", "delete"]


class PutVolume(_Change, tag="put_volume"):
    name: str
    patch: dict[str, Any]


class DeleteVolume(_Change, tag="delete_volume"):
    name: str


class PutSecret(_Change, tag="put_secret"):
    name: str
    sealed: bytes


class DeleteSecret(_Change, tag="delete_secret"):
    name: str


TokenKind = Literal["user", "pool"]


class AddToken(_Change, tag="add_token"):
    kind: TokenKind
    owner: str
    token_id: str
    digest: str


class RevokeToken(_Change, tag="revoke_token"):
    kind: TokenKind
    owner: str
    token_id: str


Change = (
    Submit
    | CancelBatch
    | AddJobs
    | DeleteBatch
    | CancelGroup
    | CancelMany
    | CancelJob
    | SetFreeze
    | PutUser
    | DeleteUser
    | PutProject
    | AmendProject
    | DeleteProject
    | PutPool
    | DeletePool
    | ChangeInstance
    | PutVolume
    | DeleteVolume
    | PutSecret
    | DeleteSecret
    | AddToken
    | RevokeToken
)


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
