"""What a worker's successor needs to know of an attempt whose command has begun. Its runner keeps
this in memory, and it has no credentials, since it may come to lie on the disk."""

import msgspec
from msgspec import Struct

from ...model import AttemptId
from ...model.details import Step
from ...model.files import FileRecord, FileState


class StepsSoFar(Struct):
    """Of a job that has more to do after its command. `image` and `environment` are directories
    that it uses. The rest is as in `StepSequence`."""

    command_began: float
    image: str | None
    environment: str | None
    places: dict[str, str]
    before: dict[str, FileState]
    began: int
    since: int


class Memo(Struct, array_like=True):
    """`began` is by the monotonic clock. Later releases read it, so add fields only at the end."""

    id: AttemptId
    began: float
    workspace: str | None
    memory: int
    disk: int
    in_memory: tuple[str, ...]
    devices: list[str]
    shared_as: int | None
    unix_user: str | None
    steps: list[Step]
    files: FileRecord | None
    so_far: StepsSoFar | None = None
    booked: int = 0
    headroom: int = 0


encode = msgspec.msgpack.Encoder().encode
decode = msgspec.msgpack.Decoder(Memo).decode
