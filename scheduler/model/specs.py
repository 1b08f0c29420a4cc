"""A batch and its jobs, as submitted."""

from typing import Annotated

from msgspec import Meta, Raw, Struct, ValidationError, convert

from . import limits

Name = Annotated[str, Meta(pattern=r"^[A-Za-z0-9_][A-Za-z0-9_.@-]*\Z", max_length=64)]
"""The name of a user, project, pool or instance."""

Label = Annotated[str, Meta(min_length=1, max_length=255)]
Labels = Annotated[dict[Label, Annotated[str, Meta(max_length=255)]], Meta(max_length=64)]
Attributes = Annotated[dict[Label, Annotated[str, Meta(max_length=4096)]], Meta(max_length=256)]
Quantity = int | float | str


def check_name(name: str) -> str:
    try:
        return str(convert(name, Name))
    except ValidationError:
        raise ValueError("use up to 64 letters, digits and _, with . @ - inside") from None


class JobSpec(Struct, forbid_unknown_fields=True, omit_defaults=True, gc=False):
    """One entry of a batch's `jobs`: a job, or an array of `count` of them."""

    command: Annotated[str, Meta(min_length=1)] | Annotated[list[str], Meta(min_length=1)]
    name: Label | None = None
    attributes: Attributes | None = None
    group: Label | None = None
    count: Annotated[int, Meta(ge=1, le=limits.JOBS_PER_BATCH)] = 1
    after: tuple[Label | int, ...] = ()
    always_run: bool = False
    cpu: Quantity = 1
    memory: Quantity | None = None
    gpus: Annotated[int, Meta(ge=0, le=1024)] = 0
    pool: Name = "default"
    labels: Labels | None = None
    env: dict[str, str] | None = None
    cwd: str | None = None
    timeout: Quantity | None = None
    max_attempts: Annotated[int, Meta(ge=1, le=1000)] = 3
    retries: Annotated[int, Meta(ge=0, le=1000)] = 0
    preemptible: bool = False


class BatchSpec(Struct, forbid_unknown_fields=True):
    name: Label | None = None
    project: Name = "default"
    attributes: Attributes | None = None
    priority: Annotated[int, Meta(ge=-(2**31), lt=2**31)] = 0
    cancel_after_n_failures: Annotated[int, Meta(ge=1, lt=2**31)] | None = None
    # Left encoded, so that a large batch can be read a slice at a time.
    jobs: list[Raw] = []
