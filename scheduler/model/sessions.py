"""A session joins a client to a running job. Both dial the server, which passes their frames on."""

from typing import Annotated, Final, Literal

import msgspec
from msgspec import Meta, Struct

from .keys import MOST_NODES

BLOCK_BYTES: Final = 2**16
# Proxies close a connection that is silent for a minute.
BEAT_SECONDS: Final = 15
SILENCE_SECONDS: Final = 4 * BEAT_SECONDS

_Length = Annotated[int, Meta(ge=0, lt=2**16)]
_Term = Annotated[
    str,
    Meta(pattern=r"^[A-Za-z0-9_.+-]*$", max_length=64, description="a name such as xterm-256color"),
]


class Terminal(Struct, forbid_unknown_fields=True):
    """The client's. `term` is its TERM."""

    rows: _Length = 24
    columns: _Length = 80
    term: _Term = "xterm"


class SessionSpec(Struct, forbid_unknown_fields=True, omit_defaults=True):
    """To `attach` to the standard input of a job that has `stdin`; to `exec` a `command` in a job,
    on a `terminal` or on pipes; or to `forward` to a `port` of it. One that has a `resume_key`
    outlasts its connection, and is asked for again as `is_resumed`."""

    kind: Literal["attach", "exec", "forward"]
    command: Annotated[list[str], Meta(max_length=4096)] = []
    terminal: Terminal | None = None
    port: Annotated[int, Meta(ge=1, lt=2**16)] | None = None
    node: Annotated[int, Meta(ge=0, lt=MOST_NODES)] = 0
    resume_key: Annotated[str, Meta(max_length=64)] = ""
    is_resumed: bool = False


class _Frame(Struct, array_like=True, tag=True):
    pass


class Opened(_Frame):
    """The worker's first frame, which only the server reads."""

    refusal: str | None = None


class Data(_Frame):
    """Empty at the end of its stream."""

    content: bytes
    is_stderr: bool = False


class WindowSize(_Frame, tag="Resize"):
    rows: _Length
    columns: _Length


class Exit(_Frame):
    """The worker's last frame. It has a code only for a command that ended by itself."""

    code: int | None = None


class Beat(_Frame):
    pass


class Taken(_Frame):
    """In a session that can be resumed: how many frames this end has taken in all."""

    count: int


class Leave(_Frame):
    """The client will not resume the session."""


Frame = Opened | Data | WindowSize | Exit | Beat | Taken | Leave

encode = msgspec.msgpack.Encoder().encode
decode = msgspec.msgpack.Decoder(Frame).decode
