"""scontrol: reads its keyword, and hands over to `showing` or `changing`."""

from ...options import Table
from ...talking import Refusal
from . import showing
from .arguments import bare_refusal, unabbreviated

OPTIONS = Table(
    "a:all M:clusters= d:details h:help hide local o:oneliner Q:quiet",
    ignored="federation sibling",
    refused="json u:uid= yaml",
)

# An abbreviation stands for the first of these that it fits.
_COMMANDS = (
    "show",
    "update",
    "write",
    "ping",
    "version",
    "hold",
    "uhold",
    "release",
    "requeue",
    "requeuehold",
)
_OTHERS = ("suspend", "resume", "top", "notify", "create", "delete", "reconfigure", "listpids")


def main(words: list[str]) -> int:
    options, words = OPTIONS.parse(words)
    if not words or words[0] in _OTHERS:
        raise Refusal(f"fairq's scontrol has only {', '.join(_COMMANDS)}")
    if not (name := unabbreviated(words[0], _COMMANDS)):
        raise bare_refusal(f"invalid keyword: {words[0]}")
    if name in showing.COMMANDS:
        return showing.COMMANDS[name](words[1:], options)
    from . import changing  # Job scripts often run `show`, which is spared these imports.

    return changing.COMMANDS[name](words[1:])
