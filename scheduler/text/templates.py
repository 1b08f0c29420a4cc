"""A job with placeholders, from which one is made for each line or row."""

import re
from collections.abc import Callable, Iterator
from typing import Any

from ..model import Json, variables
from .placeholders import Placeholder, Placeholders

_PATHS = ("cwd", "inputs", "outputs", "stdin_file", "stdout", "stderr")
_NUMBERS = ("count", "gpus", "retries", "max_attempts", "max_running", "nodes", "resources")

_is_plain = re.compile(r"[\w.,/:+%=@ -]*").fullmatch

_Maker = Callable[[int], Any]
"""Makes a field's value for the job of this rank."""


def texts(value: object) -> Iterator[str]:
    """Every string in a JSON value, at any depth."""
    if isinstance(value, str):
        yield value
    elif isinstance(value, dict | list):
        for item in value.values() if isinstance(value, dict) else value:
            yield from texts(item)


def _as_number(cell: object) -> object:
    """A cell that is not a number stays text, for the server to refuse."""
    if isinstance(cell, dict):
        return {name: _as_number(value) for name, value in cell.items() if value != ""}
    if isinstance(cell, str) and re.fullmatch(r"\d*\.?\d+", cell):
        return int(cell) if cell.isdecimal() else float(cell)
    return cell


def take_attributes(of_batch: dict[str, str], placeholders: Placeholders) -> dict[str, str]:
    """Remove and return the attributes that have a placeholder: they belong to each job."""
    return {
        name: of_batch.pop(name) for name, v in list(of_batch.items()) if placeholders.found_in(v)
    }


class Template:
    """Each field is compiled once into a function of the rank, since there may be millions of jobs.

    The command has been through `CommandRewriter`. If it is a list, `to_fill` has the indices of
    the words whose placeholders are still to be replaced by values.
    """

    def __init__(self, job: Json, to_fill: set[int], placeholders: Placeholders) -> None:
        self._placeholders, self._job = placeholders, dict(job)
        if isinstance(env := job.get("env"), dict):
            # A reference, not the value: expanding `env` would alter a `$` in the value itself.
            self._job["env"] = {
                name: placeholders.fill(value, placeholders.reference)
                if isinstance(value, str)
                else value
                for name, value in env.items()
            }
        self.text = "\n".join(texts(self._job))
        self.variables: list[Placeholder] = []
        self._plain: tuple[str, list[_Maker]] | None = None
        self._makers = {
            name: self._maker(value, name in _PATHS)
            for name, value in job.items()
            if name not in ("command", "env") and "{" in "".join(texts(value))
        }
        if to_fill:
            words = [
                self._maker(w, False) if at in to_fill else _always(w)
                for at, w in enumerate(job["command"])
            ]
            self._makers["command"] = lambda rank: [word(rank) for word in words]

    def _maker(self, value: object, is_path: bool) -> _Maker:
        if isinstance(value, dict):
            named = [(name, self._maker(item, is_path)) for name, item in value.items()]
            return lambda rank: {name: item(rank) for name, item in named}
        if isinstance(value, list):
            items = [self._maker(item, is_path) for item in value]
            return lambda rank: [item(rank) for item in items]
        if not isinstance(value, str):
            return _always(value)
        values = [
            self._placeholders[match[2]].value for match in self._placeholders.found_in(value)
        ]
        # A format with %s for each placeholder. NUL marks them meanwhile, as no job's text has one.
        form = self._placeholders.fill(value, lambda _: "\0").replace("%", "%%").replace("\0", "%s")
        if is_path:
            return lambda rank: variables.escaped(
                form % tuple([variables.as_data(v(rank)) for v in values])
            )
        if form == "%s":
            return values[0]
        if not values:
            return _always(form % ())
        return lambda rank: form % tuple([v(rank) for v in values])

    def inline_plain_values(self) -> None:
        """A shell reads `"${NAME}"` and `"value"` alike, if the value has nothing special. The
        second is shorter and easier to read, so a job whose values all allow it needs no variables.
        """
        command, values = self._job["command"], dict(self.variables)
        if not (isinstance(command, str) and values):
            return
        pieces = re.split(rf'(?<=")\$\{{({"|".join(values)})\}}(?=")', command)
        if len(re.findall("|".join(values), self.text)) == len(pieces) // 2:
            form = "%s".join(piece.replace("%", "%%") for piece in pieces[::2])
            self._plain = form, [values[variable] for variable in pieces[1::2]]

    def without_values(self) -> Json:
        """The job of a template that has no placeholders. Escaped ones lose their backslash."""
        return self._job | {name: maker(0) for name, maker in self._makers.items()}

    def job(self, rank: int) -> Json:
        job = self._job.copy()
        for name, maker in self._makers.items():
            if (value := maker(rank)) == "":  # An empty cell leaves the field to its default.
                del job[name]
            else:
                job[name] = _as_number(value) if name in _NUMBERS else value
        if self._plain and _is_plain("".join(given := [value(rank) for value in self._plain[1]])):
            job["command"] = self._plain[0] % tuple(given)
        elif self.variables:
            own = {variable: value(rank) for variable, value in self.variables}
            job["exported"] = job["exported"] | own if job.get("exported") else own
        if "count" not in self._job:  # With a count, each is an array of its own.
            job["first_rank"], job["array_size"] = rank, len(self._placeholders.numbers)
        return job


def _always(value: object) -> _Maker:
    return lambda _: value
