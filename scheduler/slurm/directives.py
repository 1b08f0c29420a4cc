"""The options in a script's `#SBATCH` lines."""

import re
from collections.abc import Iterator

from ..text.reading import decode
from .job_options import SBATCH
from .options import Options, unsupported
from .talking import Refusal, command_name, say

_PIECE = re.compile(r"""(\s+)|(#.*)|\\(.)|"([^"]*)"|'([^']*)'|([^\s"'\\#]+)|(.)""")
# Slurm takes each for a comment, and the job would run without what its author asked for.
_MISTYPED = re.compile(r"(?:\s+#SBATCH|#sbatch)\s+-")


def decode_script(content: bytes, name: str) -> str:
    """Slurm refuses a script that was saved on Windows. It is clear what one means, so we don't."""
    return decode(content, name).replace("\r\n", "\n")


def _words(text: str, where: str) -> Iterator[str]:
    word, start = None, 0
    for match in _PIECE.finditer(text):
        if match[7] in ('"', "'"):
            raise Refusal(
                f"{command_name()}: fatal: {where}: Unmatched `{match[7]}` in [{text[start:]}]",
                is_bare=True,
            )
        if match[1] or match[2]:
            yield from () if word is None else [word]
            word, start = None, match.start()
        else:
            word = (word or "") + match[match.lastindex or 0]
    yield from () if word is None else [word]


def options_in(script: str, name: str, ignores_pbs: bool) -> Options:
    """They end at the first line that is neither blank nor a comment."""
    if "\r#SBATCH" in script:
        raise Refusal(f"the lines of {name} end in \\r alone: convert it with mac2unix")
    words, is_over, unread, foreign = list[str](), False, list[int](), False
    for number, line in enumerate(script.split("\n"), start=1):
        is_ours = line.startswith(("#SBATCH", "#SLURM "))
        if is_ours and not is_over:
            words += _words(line[7:], f"{name}: line {number}")
        elif not is_over and _MISTYPED.match(line):
            unread.append(number)
        foreign |= not is_over and line.startswith(("#PBS ", "#BSUB "))
        is_over |= bool(line.strip()) and not line.lstrip().startswith("#")
    options, others = SBATCH.read(words)
    if others and others[0].lower() in ("hetjob", "packjob"):
        raise unsupported("heterogeneous jobs")
    if others:
        raise Refusal(f"Invalid directive found in batch script: {others[0]}", code=255)
    if foreign and not (ignores_pbs or "ignore-pbs" in options):
        if not options:
            raise Refusal("fairq does not read #PBS and #BSUB lines: write them as #SBATCH")
        say("warning: fairq ignores the script's #PBS and #BSUB lines")
    if unread:
        say(f"warning: line {unread[0]} is only a comment: a directive begins with #SBATCH")
    return options
