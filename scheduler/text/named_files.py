"""Finds the files that a job names, in its command's words, their values and its variables.

It follows a shell's script as far as that needs no running. A word that is wrongly taken for a file
costs one look at the disk, so it errs on that side.
"""

import posixpath
import re
from collections.abc import Iterator, Mapping, Sequence
from functools import lru_cache
from typing import NamedTuple

from ..model.files import (
    APPENDED,
    EXISTENCE,
    IF_A_FILE,
    IF_THERE,
    NAMED,
    PATTERN,
    PREFIX,
    READ,
    REMOVED,
    WRITTEN,
)
from ..model.specs import JobSpec
from ..model.variables import expand_path, is_private
from .commands import interpreter_of, is_read_by_a_shell, shell_script_index
from .shell import DECLARATIONS, KEYWORDS, SimpleCommand, simple_commands
from .shell_words import MOST_WORDS, as_pattern, expand, has_wildcard, without_marks

LONGEST_PATH = 1_024
DEEPEST_SHELL = 4
# More variables than this were exported all together, and not for this job's sake.
FEW_VARIABLES = 16

# If a place is given several roles, the one that comes last here holds.
_PRECEDENCE = "".join((IF_A_FILE, REMOVED, READ, IF_THERE, PREFIX, NAMED, APPENDED, WRITTEN))
_NO_FILES = {"true", "false", ":", "sleep", "exit", "tr", "expr", "seq", "set", "wait", "kill"}
_PRINTERS = {"echo", "printf", "basename", "dirname", "jq", "yq"}
_EVERYWHERE = {*_PRINTERS, "cat", "wc", "cp", "mv", "rm", "sort", "grep", "read", "test", "[", "sh"}
# These write beside a file, under a name that the command does not have.
_COMPRESSORS = {"gzip": ".gz", "pigz": ".gz", "bgzip": ".gz", "gunzip": ".gz", "unpigz": ".gz"}
_COMPRESSORS |= {"bzip2": ".bz2", "bunzip2": ".bz2", "xz": ".xz", "unxz": ".xz", "zstd": ".zst"}
# These never write what they name, so a file that changes while they run was edited by another.
_READERS = {"cat", "zcat", "head", "tail", "wc", "cut", "paste", "grep", "zgrep", "md5sum", "cmp"}
_READERS |= {"sha256sum", "diff", "join", "comm"}
_BEFORE_A_PREFIX = {"-x", "-db", "--db", "--prefix", "--bfile", "--pfile", "--out", "--index"}
# Tools find these beside a file, by its name.
_INDEXES = {
    ".bam": (".bai", ".csi"),
    ".cram": (".crai",),
    ".bcf": (".csi",),
    ".vcf.gz": (".tbi", ".csi"),
    **dict.fromkeys((".fa", ".fna", ".fasta"), (".fai", ".bwt")),
}
_INDEXED = tuple(_INDEXES)

_is_path_like = re.compile(r"/|\.[A-Za-z]\w{0,9}$").search
_is_script = re.compile(r"\.(py|sh|bash|R|r|pl|rb|jl|awk|js|Rmd)$").search
_runs_scripts = re.compile(
    r"(python|pypy)[\d.]*|\w*sh|Rscript|perl|ruby|julia|node|source|\."
).fullmatch
_forces = re.compile(r"-\w*[frR]|--force|--recursive").match
_does_nothing = re.compile(
    r"((/(usr/)?bin/)?(true|false|:|sleep|exit|seq|echo|printf)( [\w $%=.,:'\"{}+-]*)?(; ?|$))+"
).fullmatch
_has_ending = re.compile(r"\.\w{1,10}$").search
_is_log = re.compile(r"(?i)(^|[/._-])(log|err)s?(\.\w+)?$").search
_is_a_switch = re.compile(r"-[\w-]*").fullmatch
_has_separator = re.compile(r"[=,:@<\s'\"(]").search
_ASSIGNMENT = re.compile(r"([A-Za-z_]\w*)=(.*)", re.DOTALL)
_IN_CODE = re.compile(r"[\w./+@%~-]+")
# Variables that name a place for programs' own use, which changes all the time.
_is_incidental = re.compile(r"TMP|TEMP|CACHE|SCRATCH|HOME$|^(LD_LIBRARY_)?PATH$|^PWD$").search
_is_no_file = re.compile(r"/(dev|proc|sys)(/|$)|(/|/tmp|/var/tmp)$").match
_is_of_the_system = re.compile(r"/(usr/)?s?bin(/|$)").match


def _has_parts(word: str) -> bool:
    return word.startswith("-") or bool(_has_separator(word))


class Names(NamedTuple):
    """`places` has the role of each. `programs` are words to look for in the job's PATH."""

    places: dict[str, str]
    programs: list[str]


def is_watched(job: JobSpec) -> bool:
    """Whether its files are recorded. Slurm, Hail and the executor have no resume, and typed
    input is gone."""
    return not (job.slurm or job.hail or job.stdin or job.call is not None)


def names_nothing(job: JobSpec) -> bool:
    """A quick test for the commonest jobs that name no file. It may miss others."""
    if job.env or job.arguments or job.stdin_file or job.stdout or job.stderr:
        return False
    if job.exported and (len(job.exported) > 1 or "PATH" not in job.exported):
        return False
    text = job.command if isinstance(job.command, str) else " ".join(job.command)
    return bool(_does_nothing(text))


def named_by(job: JobSpec, env: Mapping[str, str], cwd: str) -> Names:
    """`env` and `cwd` are those that the job starts with. Its inputs and outputs are left out."""
    exported = job.exported or {}
    finder = _Finder(env, cwd, [v for n, v in exported.items() if is_private(n) and len(v) > 3])
    for name, value in exported.items():
        if name.startswith(("FAIRQ_ROW_", "FAIRQ_LINE")):
            finder.add(value, IF_A_FILE if name.startswith("FAIRQ_LINE_") else IF_THERE)
        elif len(exported) <= FEW_VARIABLES and not _is_incidental(name):
            finder.add(value, IF_A_FILE)
    for name in job.env or ():
        if not _is_incidental(name):
            finder.add_word(env.get(name, ""), IF_THERE)
    for field, path in job.stream_files.items():
        path = expand_path(path, env.get)
        if field == "stdin_file":
            finder.add(path, READ)
        else:
            finder.add(path, WRITTEN, only_existence=job.open_mode == "append")
    if not isinstance(job.command, str):
        finder.read_words([*job.command, *job.arguments])
    elif is_read_by_a_shell(interpreter_of(job.command, job.shell)):
        finder.read_script(job.command, job.arguments)
    else:
        finder.add_in_code(job.command)
        finder.read_words(["", *job.arguments])
    return finder.names


_commands_of = lru_cache(maxsize=32)(simple_commands)


class _Finder:
    def __init__(self, env: Mapping[str, str], cwd: str, private: list[str]) -> None:
        self._private = private
        self.names = Names({}, [])
        self._env, self._cwd, self._depth = env, cwd, 0
        # A variable that may have any of several values has None.
        self._assigned: dict[str, str | None] = {}
        # The values that a loop gives a variable in turn.
        self._looped: dict[str, list[str]] = {}
        # Until another program has run, the job cannot have made the files that it reads.
        self._has_only_read = True
        self._scratch = env.get("FAIRQ_IO", "\0") + "/"

    def _value(self, name: str) -> str | None:
        return self._cwd if name == "PWD" else self._assigned.get(name, self._env.get(name))

    def _may_be_a_credential(self, word: str) -> bool:
        """Whether the word overlaps a private variable's value, other than as a path under it."""
        return any(
            (value in word and not word.startswith(f"{value.rstrip('/')}/")) or word in value
            for value in self._private
        )

    def add(self, word: str, role: str, only_existence: bool = False) -> None:
        if not word or len(word) > LONGEST_PATH or "\n" in word or "://" in word:
            return
        path = posixpath.normpath(posixpath.join(self._cwd, word))
        if _is_no_file(path) or f"{path}/".startswith(self._scratch):
            return
        if self._private and self._may_be_a_credential(without_marks(word)):
            # Others see the record, so a credential must get into it only if it is a file's name.
            if has_wildcard(word):
                return
            role = role if role in (IF_A_FILE, WRITTEN, APPENDED) else IF_THERE
        if role == NAMED and not _is_path_like(word):
            role = IF_THERE
        elif role == NAMED and word.endswith(_INDEXED):
            for ending in next(of for kind, of in _INDEXES.items() if word.endswith(kind)):
                self.add(word + ending, IF_A_FILE)
        elif role == NAMED and not (_has_ending(word) or word.endswith(("/", "."))):
            role = PREFIX
        if has_wildcard(path):
            if role == IF_A_FILE or only_existence:
                return
            path, role = PATTERN + as_pattern(path), NAMED if role in (IF_THERE, PREFIX) else role
        elif only_existence:
            path = EXISTENCE + path
        places = self.names.places
        places[path] = max(role, places.get(path, role), key=_PRECEDENCE.index)

    def add_word(self, word: str, role: str) -> None:
        """The word, and any values in it, as in `--ref=a.fa`, `-ra.fa` or `a.fq,b.fq`."""
        if not _has_parts(word):
            self.add(word, role)
        elif not _is_a_switch(word):
            self.add(word, IF_THERE)
            value = word.partition("=")[2] or (word[2:] if re.match(r"-\w", word) else "")
            self.add(value, IF_THERE if role == NAMED and _has_parts(value) else role)
            for part in re.split(r"[,:@]", value or word) if len(word) <= 100_000 else ():
                self.add(part, IF_A_FILE if part in (".", "..") else IF_THERE)
            self.add_in_code(word)

    def add_in_code(self, code: str) -> None:
        """What looks like a path in another language's program."""
        for word in dict.fromkeys(_IN_CODE.findall(code)):
            if len(word) <= LONGEST_PATH and _is_path_like(word):
                self.add(word, IF_THERE if word.strip("./") else IF_A_FILE)

    def read_script(self, text: str, arguments: Sequence[str]) -> None:
        self._assigned |= {str(n): word for n, word in enumerate(arguments, start=1)}
        for word in arguments:
            self.add_word(word, IF_THERE)
        for command in _commands_of(text):
            self._read_command(command)
        if "<<" in text:
            self.add_in_code(text)

    def _expanded(self, written: Sequence[str]) -> Iterator[str]:
        return (word for each in written for word in self._words_of(each))

    def _words_of(self, written: str, splits: bool = True) -> list[str]:
        """With a loop's variable in it, a word stands for those of every round."""
        name = self._loop_in(written)
        if name is None:
            return expand(written, self._value, splits)
        words = []
        for value in self._looped[name]:
            self._assigned[name] = value
            words += expand(written, self._value, splits)
        self._assigned[name] = None
        return words

    def _loop_in(self, written: str) -> str | None:
        named = re.findall(r"\$\{?(\w+)", written) if self._looped else ()
        return next((name for name in named if name in self._looped), None)

    def _assign(self, name: str, values: Sequence[str]) -> None:
        self._looped.pop(name, None)
        self._assigned[name] = values[0] if len(values) == 1 else None
        if 1 < len(values) <= MOST_WORDS:
            self._looped[name] = list(values)

    def _read_command(self, command: SimpleCommand) -> None:
        for operator, target in command.redirections:
            if "<<" not in operator and not (operator[-1] == "&" and re.match(r"\d|-", target)):
                for word in self._expanded([target]):
                    self._add_redirection(operator, word)
        written = list(command.words)
        while written:
            if assignment := _ASSIGNMENT.fullmatch(written[0]):
                name, values = assignment[1], self._words_of(assignment[2], splits=False)
                self._assign(name, values if self._loop_in(assignment[2]) else [" ".join(values)])
                for value in () if _is_incidental(name) else values:
                    self.add(without_marks(value), IF_A_FILE)  # A folder may only start paths.
            elif written[0] not in KEYWORDS and written[0] not in DECLARATIONS:
                break
            del written[0]
        if words := list(self._expanded(written)):
            self.read_words(words)

    def _add_redirection(self, operator: str, word: str) -> None:
        if operator.endswith("<"):
            self.add(word, READ)
        elif operator.endswith(">>"):  # A log that many jobs add to is no result of theirs.
            is_log = operator[0] in "2&" or bool(_is_log(word))
            self.add(word, WRITTEN if is_log else APPENDED, only_existence=is_log)
        else:
            self.add(word, WRITTEN)

    def read_words(self, words: Sequence[str]) -> None:
        program, rest = posixpath.basename(words[0]), words[1:]
        operands = [word for word in rest if not word.startswith("-")]
        if program in _NO_FILES:
            return
        if program in ("cd", "pushd", "mkdir"):
            for word in operands:
                self.add(word, WRITTEN if program == "mkdir" else READ, only_existence=True)
            if operands and program != "mkdir":
                self._cwd = posixpath.join(self._cwd, operands[0])
            return
        if program == "for":
            self._assign("".join(rest[:1]), rest[2:])
            rest = rest[2:]
        elif "/" in words[0] and not _is_of_the_system(words[0]):
            self.add(words[0], READ)
        elif program and "/" not in words[0] and program not in _EVERYWHERE:
            self.names.programs.append(program)
        may_have_script = self._depth < DEEPEST_SHELL and len(words) > 2
        inner = shell_script_index(words) if may_have_script else None
        if inner:
            self._depth += 1
            self.read_script(without_marks(words[inner]), words[inner + 2 :])
            self._depth -= 1
            rest = words[1:inner]
        may_be_absent = program == "rm" and any(_forces(word) for word in rest[:3])
        if program.endswith("grep") and not {"-e", "-f"}.intersection(rest) and operands:
            rest = [*rest]
            rest.remove(operands[0])  # Its pattern.
        self._has_only_read &= program in _READERS
        for before, word in zip(["", *rest], rest, strict=False):
            if program == "tee" and word in operands:
                self._add_redirection(">>" if {"-a", "--append"}.intersection(rest) else ">", word)
            elif self._has_only_read and _has_ending(word) and not _has_parts(word):
                self.add(word, READ)
            elif before == "-m" and program.startswith("python"):
                for path in (module := word.replace(".", "/"), f"{module}.py"):
                    self.add(path, IF_THERE)
            elif before in _BEFORE_A_PREFIX and not (_has_parts(word) or _has_ending(word)):
                self.add(word, PREFIX)
            elif program in _PRINTERS and not (program == "jq" and _is_path_like(word)):
                if has_wildcard(word) or _is_path_like(word):  # It may be for a list of files.
                    self.add(word, NAMED if has_wildcard(word) else IF_A_FILE)
            elif program == "rm" and not word.startswith("-"):
                # A plain `rm` fails without its file, so it needs that as a reader would.
                self.add(word, REMOVED if may_be_absent or has_wildcard(word) else NAMED)
            else:
                runs_it = _is_script(word) and operands[:1] == [word] and _runs_scripts(program)
                self.add_word(word, READ if runs_it else NAMED)
            if (suffix := _COMPRESSORS.get(program)) and not word.startswith("-"):
                other = word.removesuffix(suffix) if word.endswith(suffix) else word + suffix
                self.add(other, IF_A_FILE)
