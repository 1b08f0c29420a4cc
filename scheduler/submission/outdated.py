"""The jobs that go first in a resume, and move files that are out of date out of the way."""

from collections.abc import Iterator
from typing import NamedTuple

from msgspec.structs import replace

from ..model.specs import REASON, SET_ASIDE, JobSpec

FILES_PER_JOB = 100
# A file leaves a folder that is read whole. Where it cannot, or need not, it is hidden in place.
_MOVE = """id=$FAIRQ_BATCH_ID
move() {
    to="${2%/*}/.${2##*/}.old-$id/${1#"$2"/}"
    { [ -n "$2" ] && mkdir -p -- "${to%/*}" 2> /dev/null; } || to="${1%/*}/.${1##*/}.old-$id"
    [ ! -e "$1" ] || mv -- "$1" "$to"
}
while [ $# -gt 0 ]; do
    if [ "$3" = "$4" ]; then
        move "$1" "$2"
    else
        find "$1/" -type f -newerct "@$3" ! -newerct "@$4" > list &&
        while IFS= read -r file; do move "$file" "$2" || exit; done < list
    fi || exit
    shift 4
done"""


class Outdated(NamedTuple):
    """A place, and the `folder` around it that a later job reads. With `written`, the place is a
    folder, and only its files from between those two times are meant."""

    place: str
    folder: str = ""
    written: tuple[int, int] = (0, 0)


def jobs_to_move(outdated: list[Outdated], reader: JobSpec) -> Iterator[JobSpec]:
    """Jobs that hide these files. They run where the job that would read the files does."""
    where = {name: getattr(reader, name) for name in ("pool", "volumes", "labels", "instances")}
    for start in range(0, len(outdated), FILES_PER_JOB):
        some, arguments = outdated[start : start + FILES_PER_JOB], list[str]()
        for place, folder, (began, ended) in some:
            times = (f"{at // 10**9}.{at % 10**9:09}" for at in (max(0, began - 1), ended))
            arguments += (place, "" if folder == reader.cwd else folder, *times)
        listed = ", ".join(each.place.removeprefix(f"{reader.cwd}/") for each in some[:3])
        why = f"hides what is out of date: {listed}{', ...' if some[3:] else ''}"
        move = JobSpec(_MOVE, SET_ASIDE, {REASON: why[:1000]})
        yield replace(move, arguments=tuple(arguments), **where)
