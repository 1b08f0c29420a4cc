"""What a job did with the files that it names. A resume compares this with how they are now.

A *place* is an absolute path as the job sees it, a URL, or begins with `batch:` or `shared:`. A
path after `*` is a pattern, for all that it matches. After `=`, only the path's existence counts.
"""

from typing import Final, NamedTuple

from msgspec import Struct

# The roles of a place. `NAMED` is for one that may have been read, or written, or both.
READ: Final = "r"
NAMED: Final = "n"
WRITTEN: Final = "w"
APPENDED: Final = "a"
REMOVED: Final = "x"
# These two are never recorded. They become NAMED if the word is a file or a folder; or a file.
IF_THERE: Final = "b"
IF_A_FILE: Final = "f"
# Nor is this. If nothing is there, the word may be how the names of several files begin.
PREFIX: Final = "p"

PATTERN, EXISTENCE = "*", "="
MOST_NAMES: Final = 20_000


class FileState(NamedTuple):
    """`content` is empty if nothing is there. Otherwise it begins with `f` for a file, `d` for a
    folder or a pattern, or `?` and the reason why it is not known. `changed_at` is the latest ctime
    in nanoseconds, and 0 in a store. `mark` is a folder's number of entries, or stands for a
    file's inode and size."""

    content: str
    changed_at: int = 0
    mark: int = 0

    @property
    def is_folder(self) -> bool:
        return self.content.startswith("d")

    @property
    def doubt(self) -> str:
        return self.content[1:] if self.content.startswith("?") else ""


# What lay at an output's place before it was copied is not looked at.
WHATEVER: Final = FileState("*")


class FileUse(Struct, array_like=True, gc=False):
    """`before` is None unless the place changed while the job ran."""

    place: str
    role: str
    before: FileState | None
    after: FileState


class FileRecord(Struct, array_like=True, gc=False):
    """The times are in nanoseconds, by the clock of the instance. The server adds its name."""

    began: int
    ended: int
    uses: list[FileUse]
    instance: str = ""


class Merge(Struct):
    """The places that a job is about to merge its files into, each with its file's content."""

    files: dict[str, str]


class Taken(Struct):
    """Those of the places that hold another job's file, each with what to call that job."""

    files: dict[str, str]
