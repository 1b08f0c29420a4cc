"""`fairq submit --sheet`: makes a pipeline's steps into jobs, for each row, for each group of rows
that `per` gathers, or once."""

import posixpath
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import accumulate, chain, pairwise
from typing import Any

from ..model import FairqError, Json
from ..model.decoding import convert, parse_field
from .cell_lists import CellLists
from .columns import LIST_START, PREFIX, Columns, repeated_lines
from .commands import STRICT, interpreter_of, shell_script_index
from .indices import Indices
from .placeholders import PATHS, CommandRewriter, Template, is_for_a_shell, texts
from .sheets import column_name
from .shell import Quoting, Script, is_shell, simple_commands
from .terminal import some_lines

IsShared = Callable[[Any], bool]
"""Whether the pool of this name shares the submitter's files."""

_WORK = ("command", "arguments", "env", "image", *PATHS)
_has_several = re.compile(r"(?!#!)[^|;\n]*[|;\n]").match
_BY_ROW: tuple[int, ...] = (-1,)
# These fields are read here, before the server has checked their types.
_TYPES = {
    "after": list[str | int],
    "after_each": list[str],
    "env": Json | None,
    "exported": Json | None,
    "indices": str | None,
    "shell": str | None,
}


@dataclass(eq=False)
class _Step:
    """`keys` are the columns of its `per`, or `_BY_ROW`. A step that runs once has none."""

    job: Json
    keys: tuple[int, ...]
    view: Columns

    @property
    def has_lists(self) -> bool:
        return any(LIST_START in text for text in texts(self.job))

    def rows_of(self, rank: int) -> Any:
        return [rank] if self.keys == _BY_ROW else self.view.members[rank]


def jobs_for_rows(
    jobs: list[Any], columns: Columns, is_shared: IsShared, is_addition: bool = False
) -> Iterator[Any]:
    """A step is for each row if it names a column, or is `after_each` one that is. Each step that
    is for rows or for groups is one array."""
    jobs = [_checked(job, f"jobs[{at}]") for at, job in enumerate(jobs)]
    steps = {
        at: _step(job, columns)
        for at, job in enumerate(jobs)
        if isinstance(job, dict) and "command" in job
    }
    if not any(step.keys or step.has_lists for step in steps.values()):
        raise FairqError(
            "every row would run the same job: write {column} where a cell goes. The columns are "
            + columns.listed
        )
    _settle_followers(steps, jobs, columns)
    gathered = {key for step in steps.values() for key in step.keys} - {*_BY_ROW}
    made = {at: _jobs_of(step, columns, gathered, is_shared) for at, step in steps.items()}
    columns.warn_of_odd_cells()
    if not gathered and any(step.keys for step in steps.values()):
        columns.warn_of_repeats()
    each = [made.get(at, [job]) for at, job in enumerate(jobs)]
    if any(_regrouped_parents(step, steps) for step in steps.values()):
        if is_addition:
            raise FairqError("--to cannot add steps that follow each other with different `per`")
        each = [list(some) for some in each]
        _link_groups(steps, each)
    return chain.from_iterable(each)


def _checked(job: Any, path: str) -> Any:
    if not isinstance(job, dict):
        return job
    return job | {
        name: convert(job[name], kind, f"{path}.{name}")
        for name, kind in _TYPES.items()
        if name in job
    }


def _mapped(value: Any, change: Callable[[str], Any]) -> Any:
    if isinstance(value, dict):
        return {name: _mapped(item, change) for name, item in value.items()}
    if isinstance(value, list):
        return [_mapped(item, change) for item in value]
    return change(value) if isinstance(value, str) else value


def _step(written: Json, columns: Columns) -> _Step:
    per, command = written.get("per"), written["command"]
    job = {name: value for name, value in written.items() if name != "per"}
    is_left_alone = isinstance(command, str) and not is_for_a_shell(job)
    job = _mapped(job | {"command": None} if is_left_alone else job, columns.simplified)
    if is_left_alone:
        job["command"] = command
        _refuse_in_other_language(command, job, columns)
    elif isinstance(command, str) and not job.get("shell") and _has_several(command.strip()):
        job["shell"] = STRICT  # A step that fails half way must not succeed.
    if per is not None:
        names = [name.strip("{}") for name in texts(per)]
        if not names or len(names) != len(per if isinstance(per, list) else [per]):
            raise FairqError(f"per: give a column, or a list of them: {columns.listed}")
        keys = tuple(map(columns.index_of, names))
        return _Step(job, keys, columns.grouped(keys))
    if _columns_in(job, columns):
        return _Step(job, _BY_ROW, columns)
    return _Step(job, (), columns)


def _columns_in(job: Json, columns: Columns) -> list[int]:
    """The columns of which the job names one cell. A script that is not for a shell can name them
    only by their variables."""
    command, found = job.get("command"), list[int]()
    is_shells = isinstance(command, str) and is_for_a_shell(job)
    for name, value in job.items():
        for text in texts(value):
            if name == "command" and is_shells:  # What stands in a comment does not count.
                text = columns.with_references(Script(text))
            elif name != "command" or not isinstance(command, str):
                found += (columns.index_of(match[2][1:-1]) for match in columns.found_in(text))
            found += columns.indices_read_by(text)
    return list(dict.fromkeys(found))


def _parents_of(step: _Step, steps: dict[int, _Step]) -> list[_Step]:
    names = list(texts(step.job.get("after_each")))
    return [other for other in steps.values() if other.keys and other.job.get("name") in names]


def _settle_followers(steps: dict[int, _Step], jobs: list[Any], columns: Columns) -> None:
    """A step with no `per` that is `after_each` others is run as they are, if its cells allow."""
    for _ in steps:  # A step may be written before its parents.
        for at, step in steps.items():
            parents = _parents_of(step, steps)
            if "per" in jobs[at] or not parents or ("count" in step.job and not step.keys):
                continue
            first, named = parents[0], _columns_in(step.job, columns)
            is_alike = all(parent.keys == first.keys for parent in parents)
            if is_alike and not any(map(first.view.differing_lines, named)):
                step.keys, step.view = first.keys, first.view
            else:
                step.keys, step.view = _BY_ROW, columns


def _regrouped_parents(step: _Step, steps: dict[int, _Step]) -> list[_Step]:
    return [parent for parent in _parents_of(step, steps) if step.keys and parent.keys != step.keys]


def _link_groups(steps: dict[int, _Step], made: list[Any]) -> None:
    """Arrays of different sizes cannot be paired by rank. So a job waits, by their ids, for the
    jobs that have any of its rows."""
    ends = accumulate(map(_count_of, chain.from_iterable(made)), initial=1)
    starts = iter(list(ends))
    firsts = [[next(starts) for _ in some] for some in made]
    places = {step: at for at, step in steps.items()}
    for at, step in steps.items():
        for parent in _regrouped_parents(step, steps):
            theirs, first = made[places[parent]], firsts[places[parent]]
            rank_of = {row: rank for rank in range(len(theirs)) for row in parent.rows_of(rank)}
            for rank, job in enumerate(made[at]):
                ranks = dict.fromkeys(rank_of[row] for row in step.rows_of(rank))
                ids = [first[r] + n for r in ranks for n in range(_count_of(theirs[r]))]
                names = {theirs[r].get("name") for r in ranks}
                job["after"] = [*job.get("after", ()), *ids]
                job["after_each"] = [name for name in job["after_each"] if name not in names]


def _count_of(job: Any) -> int:
    if not isinstance(job, dict):
        return 1
    if isinstance(job.get("count"), int):
        return int(job["count"])
    if not job.get("indices") or job.get("array_size"):  # A row of an array takes one index.
        return 1
    return len(parse_field("indices", Indices.parse, job["indices"]))


def _jobs_of(step: _Step, columns: Columns, gathered: set[int], is_shared: IsShared) -> Any:
    view, job, has_lists = step.view, step.job, step.has_lists
    for at in _columns_in(job, view):
        if lines := view.differing_lines(at):
            name = view.names[at]
            raise FairqError(
                f"{view.path}: {name} differs in {some_lines(lines)}, which {_called(step)} "
                f"gathers: write {{{name}...}} for all of them, or add it to `per`"
            )
    template = _template(job, view)
    lists = CellLists(job, view.members, columns, gathered) if has_lists else None
    if not step.keys:
        once = template.without_values()
        return [lists.filled(once, 0) if lists else once]
    _refuse_repeats(step, is_shared)
    rows = view.attributes()

    def of_rank(rank: int) -> Json:
        made = lists.filled(template.job(rank), rank) if lists else template.job(rank)
        if not (own := made.get("attributes")):
            made["attributes"] = rows[rank]
        elif isinstance(own, dict):
            made["attributes"] = rows[rank] | own
        return made

    return map(of_rank, range(len(rows)))


def _called(step: _Step) -> str:
    return f"the step {step.job['name']}" if step.job.get("name") else "the command"


def _refuse_repeats(step: _Step, is_shared: IsShared) -> None:
    """Refuse rows that would make the very same job, or write one file."""
    view, job = step.view, step.job
    work = {name: job[name] for name in (*_WORK, "shell") if name in job}
    remedy = "Remove a row, name a column that differs, or gather them with `per` and {column...}"

    def check(value: Json, trouble: Callable[[int], str]) -> None:
        text = "\n".join(texts(value))
        tells_apart = "FAIRQ_JOB_ID" in text or ("FAIRQ_RANK" in text and "count" not in job)
        if tells_apart or (LIST_START in text and step.keys != _BY_ROW):
            return
        cells = [map(view.column(at).value, ranks) for at in _columns_in(value, view)]
        values = list(zip(*cells, strict=True)) if cells else [()] * len(ranks)
        lines = repeated_lines(values, view.numbers)
        if lines and (said := trouble(view.numbers.index(lines[0]))):
            where = f"{view.path}: for {some_lines(lines)}"
            raise FairqError(f"{where}, {_called(step)} {said}. {remedy}")

    ranks = range(len(view.numbers))
    if _columns_in(work, view):
        check(work, lambda _: "would be the very same job")
    for path, is_own in _files_written(job):

        def overwriting(rank: int, path: str = path, is_own: bool = is_own) -> str:
            if is_own and not _shares_its_folder(job, is_shared):
                return ""
            shown = view.fill(path, lambda placeholder: view[placeholder].value(rank))
            return f"would write {shown[:200]}, and only the last one's would remain"

        check({"path": path}, overwriting)


def _files_written(job: Json) -> Iterator[tuple[str, bool]]:
    """The files that the job replaces, each with whether its path is relative to the job's
    directory."""
    folder, command = str(job.get("cwd") or ""), job["command"]
    found = [] if job.get("open_mode") else [job.get("stdout"), job.get("stderr")]
    paths = [posixpath.join(folder, path) for path in found if path and isinstance(path, str)]
    is_shells = isinstance(command, str) and is_for_a_shell(job)
    if isinstance(command, list):
        paths += (posixpath.join(folder, path) for path in _named_outputs([*map(str, command)]))
    for words, redirections in simple_commands(command) if is_shells else ():
        if words[:1] == ["cd"]:
            folder = posixpath.join(folder, re.sub("['\"]", "", "".join(words[1:2])))
        targets = [target for sign, target in redirections if re.fullmatch(r"[\d&]?>\|?", sign)]
        targets += _named_outputs(words)
        paths += (posixpath.join(folder, re.sub("['\"]", "", target)) for target in targets)
    for path in paths:
        if not re.search(rf"^/dev/|[`(]|\$(?!\{{?{PREFIX})", path):
            yield path, not path.startswith(("/", "~"))
    for each in job["outputs"] if isinstance(job.get("outputs"), list) else ():
        ends = [each.get(end) for end in ("from", "to")] if isinstance(each, dict) else [None]
        is_file = all(isinstance(end, str) and not end.endswith(("/", ".", ":")) for end in ends)
        if is_file and "{" in str(ends[1]) and not each.get("to_is"):  # The server finds the rest.
            yield str(ends[1]), False


def _named_outputs(words: list[str]) -> list[str]:
    """The files with a cell in their names that a command is told to write, in the usual ways."""
    found = [word for before, word in pairwise(words) if before in ("-o", "--output", "--out")]
    if words[:1] in (["cp"], ["mv"]) or (words[:1] == ["tee"] and "-a" not in words):
        found = words[-1:]
    elif words and words[0].endswith("grep"):
        return []
    return [word for word in found if re.search(r"\}[^/{}]*\.\w+['\"]?$", word)]


def _shares_its_folder(job: Json, is_shared: IsShared) -> bool:
    has_own = any(job.get(name) for name in ("workdir", "image", "volumes"))
    return not has_own and is_shared(job.get("pool", "default"))


def _template(job: Json, columns: Columns) -> Template:
    command, rewriter, to_fill = job["command"], CommandRewriter(columns), set[int]()
    if isinstance(command, str) and is_for_a_shell(job):
        _refuse_lookalikes(command, job, columns)
        rewriter.check(command)
        command = rewriter.in_script(command)
    elif isinstance(command, list) and all(isinstance(word, str) for word in command):
        rewriter.check(command)
        if at := shell_script_index(command):
            _refuse_lookalikes(command[at], job, columns)
        if at and is_shell(command[0]):
            command = [*command[:at], rewriter.in_script(command[at]), *command[at + 1 :]]
        command, to_fill = rewriter.in_words(command, at if at and is_shell(command[0]) else None)
    template = Template(job | {"command": command}, to_fill, columns)
    template.variables = [columns.column(at) for at in columns.indices_read_by(template.text)]
    if job["command"] != command and PREFIX not in str(job["command"]):
        template.inline_plain_values()
    return template


def _refuse_lookalikes(script: str, job: Json, columns: Columns) -> None:
    """Other tools write a column as `$name` or `{{name}}`, which here would be empty or literal."""
    quoting = Script(script).quoting
    for match in re.finditer(r"\$\{(\w+)\}|\$(\w+)|\{\{ ?(\w+) ?\}\}", script):
        name = match[1] or match[2] or match[3]
        is_set = re.search(rf"\b{name}=|\b(for|read|select|getopts)\b[^;\n]*\b{name}\b", script)
        is_shells = (
            is_set or name in (job.get("env") or ()) or quoting[match.start()] >= Quoting.SINGLE
        )
        if name in columns and not name.isdigit() and (match[3] or not is_shells):
            raise FairqError(f"{match[0]} is not how a column is written: write {{{name}}}")


def _refuse_in_other_language(script: str, job: Json, columns: Columns) -> None:
    for match in re.finditer(r"\{([^{}\n]+)\}", script):
        name = column_name(match[1])
        variable = columns.variable_of(columns.index_of(name)) if name in columns else ""
        if variable not in script and not columns.found_in("\n".join(texts(job.get("arguments")))):
            program = interpreter_of(script, job.get("shell"))[-1]
            raise FairqError(
                f"a script for {program} is left as it is, {match[0]} too: have it read the "
                f"variable {variable}"
            )
