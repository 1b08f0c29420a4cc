"""What Hail's client sends."""

from typing import Annotated, Any, Literal, TypeVar

import msgspec
from msgspec import Meta, Struct, field

from ..model import limits
from ..model.decoding import convert, decode
from ..model.specs import Attributes
from .conventions import bad

T = TypeVar("T")

MOST_GROUPS = 100_000

Id = Annotated[int, Meta(ge=0, lt=2**31)]
_TOKEN = "text of up to 255 characters, none of them a NUL"
Token = Annotated[str, Meta(max_length=255, pattern=r"^[^\x00]*$", description=_TOKEN)]


class _Strict(Struct, forbid_unknown_fields=True, kw_only=True, gc=False):
    pass


class UpdateSpec(_Strict):
    token: Token
    n_jobs: Annotated[int, Meta(ge=0, le=limits.MOST_JOBS)]
    n_job_groups: Annotated[int, Meta(ge=0, le=MOST_GROUPS)] = 0


class _Watched(_Strict, kw_only=True):
    attributes: dict[str, Any] | None = None
    callback: Annotated[str, Meta(max_length=2048)] | None = None
    cancel_after_n_failures: Annotated[int, Meta(ge=1, lt=2**31)] | None = None


class BatchBody(_Watched):
    billing_project: str
    token: Token
    n_jobs: Annotated[int, Meta(ge=0, le=limits.MOST_JOBS)]
    n_job_groups: Annotated[int, Meta(ge=0, le=MOST_GROUPS)] = 0


class GroupSpec(_Watched):
    job_group_id: Id
    absolute_parent_id: Id | None = None
    in_update_parent_id: Id | None = None


class ProcessSpec(_Strict):
    type: Literal["docker", "jvm"]
    command: list[str]
    image: str = ""
    mount_docker_socket: bool = False
    jar_spec: Any = None
    profile: bool = False


class ResourceSpec(_Strict):
    cpu: str | None = None
    memory: str | None = None
    storage: str = "0Gi"
    preemptible: bool = True
    machine_type: str | None = None


class Variable(_Strict):
    name: str
    value: str


class File(_Strict):
    source: str = field(name="from")
    to: str


class JobBody(_Strict):
    job_id: Id
    process: ProcessSpec
    absolute_parent_ids: list[Id] = []
    in_update_parent_ids: list[Id] = []
    parent_ids: list[Id] = []
    absolute_job_group_id: Id | None = None
    in_update_job_group_id: Id | None = None
    always_run: bool = False
    n_max_attempts: Annotated[int, Meta(ge=1)] = 20
    timeout: Annotated[float, Meta(gt=0)] | None = None
    env: list[Variable] = []
    attributes: dict[str, Any] | None = None
    input_files: list[File] = []
    output_files: list[File] = []
    always_copy_output: bool = True
    resources: ResourceSpec = field(default_factory=ResourceSpec)
    regions: list[str] | None = None
    port: Annotated[int, Meta(ge=0, le=65535)] | None = None
    user_code: str | None = None
    network: Literal["public", "private"] = "public"
    unconfined: bool = False
    secrets: list[Any] | None = None
    service_account: Any = None
    cloudfuse: list[Any] | None = None
    requester_pays_project: str | None = None
    mount_tokens: bool = False
    mount_docker_socket: bool = False


class Bunch(_Strict, kw_only=True):
    """The jobs and the job groups that one call brings."""

    bunch: list[JobBody] = []
    job_groups: list[GroupSpec] = []


class FastCreate(Bunch):
    batch: BatchBody


class FastUpdate(Bunch):
    update: UpdateSpec


def parse(body: bytes, shape: type[T]) -> T:
    return decode(msgspec.json.Decoder(shape), body, exact=True)


def checked_attributes(owner: str, attributes: dict[str, Any] | None) -> dict[str, str] | None:
    if not attributes:
        return None
    for key, value in attributes.items():
        if not isinstance(value, str):
            raise bad(f"{owner}.attributes[{key[:255]}] is not <class 'str'>")
    checked: dict[str, str] = convert(attributes, Attributes, f"{owner}.attributes")
    return checked


def name_in(attributes: dict[str, str] | None) -> str | None:
    return (attributes or {}).get("name", "")[:255] or None
