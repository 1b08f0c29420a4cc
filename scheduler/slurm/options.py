"""Reads command lines as GNU getopt does. Python's getopt takes no optional values."""

import os
import sys
from collections.abc import Iterable

from .talking import VERSION, Refusal, check_clusters, command_name, not_yet_told, warn_ignored

Options = dict[str, str]
"""The options' values, by their long names. An option that takes no value has an empty one."""

_OF_EVERY_COMMAND = "V:version help usage v:verbose"
# These only tune where tasks are placed. Each user is warned once that one is ignored.
TUNING = """accel-bind contiguous cores-per-socket cpu-bind extra-node-info gpu-bind gres-flags hint
    mem-bind ntasks-per-core ntasks-per-socket sockets-per-node spread-job switches threads-per-core
    use-min-nodes""".split()  # noqa: SIM905


class Table:
    """Each option is written `x:name`, `name=` if it takes a value, or `name[=]` if it may. Those
    that are `ignored` get a warning. The values of those that are `gathered` add up if repeated."""

    def __init__(
        self, honoured: str, ignored: str = "", refused: str = "", gathered: str = ""
    ) -> None:
        self._gathered = gathered.split()
        self._takes: dict[str, str] = {}
        self._letters: dict[str, str] = {}
        self._add(_OF_EVERY_COMMAND)
        self.honoured, self.ignored, self.refused = map(self._add, (honoured, ignored, refused))

    def _add(self, written: str) -> list[str]:
        names = []
        for word in written.split():
            letter, _, option = word.rpartition(":")
            names.append(name := option.rstrip("[=]"))
            self._takes[name] = option.removeprefix(name)
            self._letters |= dict.fromkeys(letter, name)
        return names

    def takes_value(self, name: str) -> bool:
        return self._takes[name] == "="

    def read(self, words: Iterable[str], stops: bool = False) -> tuple[Options, list[str]]:
        """Returns the options and the other words. With `stops`, no option follows such a word."""
        options, others, unread = Options(), list[str](), [*words][::-1]
        while unread:
            word = unread.pop()
            if word == "--" or (stops and (word == "-" or not word.startswith("-"))):
                return options, others + [word] * (word != "--") + unread[::-1]
            if word.startswith("--"):
                self._read_long(word[2:], unread, options)
            elif word.startswith("-") and word != "-":
                self._read_letters(word[1:], unread, options)
            else:
                others.append(word)
        return options, others

    def _read_long(self, word: str, unread: list[str], options: Options) -> None:
        start, has_value, value = word.partition("=")
        found = [start] if start in self._takes else [n for n in self._takes if n.startswith(start)]
        if len(found) > 1:
            possible = " ".join(f"'--{name}'" for name in sorted(found))
            raise _misuse(f"option '--{start}' is ambiguous; possibilities: {possible}")
        if not found:
            raise _misuse(f"unrecognized option '--{word}'")
        if has_value and not self._takes[found[0]]:
            raise _misuse(f"option '--{found[0]}' doesn't allow an argument")
        if not has_value and self._takes[found[0]] == "=":
            value = _next(unread, f"option '--{found[0]}' requires an argument")
        self._put(options, found[0], value)

    def _read_letters(self, letters: str, unread: list[str], options: Options) -> None:
        for at, letter in enumerate(letters, start=1):
            if (name := self._letters.get(letter)) is None:
                raise _misuse(f"invalid option -- '{letter}'")
            value = letters[at:] if self._takes[name] else ""
            if not value and self._takes[name] == "=":
                value = _next(unread, f"option requires an argument -- '{letter}'")
            self._put(options, name, value)
            if self._takes[name]:
                return

    def _put(self, options: Options, name: str, value: str) -> None:
        """A repeated option moves to the end, so that it wins over those that contradict it."""
        before = options.pop(name, None)
        options[name] = f"{before},{value}" if before and name in self._gathered else value

    def answer_help(self, options: Options) -> None:
        """If the options ask for help or for the version, print that and exit."""
        if "version" in options:
            print(f"slurm {VERSION}")
            sys.exit(0)
        if "help" in options or "usage" in options:
            print(f"Usage: {command_name()} [OPTIONS...]\n\nfairq's; see Slurm's manual.")
            kinds = {"Honoured": self.honoured, "Ignored": self.ignored, "Refused": self.refused}
            for title, names in kinds.items():
                if names:
                    print(f"\n{title}:", *(f"--{name}" for name in sorted(names)))
            sys.exit(0)

    def refuse(self, options: Options) -> None:
        for name in (name for name in options if name in self.refused):
            raise unsupported(f"--{name}")

    def check(self, options: Options) -> None:
        """Raise for an option that is refused, and warn of those that are ignored."""
        self.refuse(options)
        ignored = [name for name in options if name in self.ignored]
        tuning = [name for name in ignored if name in TUNING]
        told = set(tuning).difference(not_yet_told(tuning) if tuning else ())
        warn_ignored([f"--{name}" for name in ignored if name not in told])

    def parse(
        self, words: Iterable[str], variables: dict[str, str] | None = None
    ) -> tuple[Options, list[str]]:
        """Read and check a command line. `variables` has, for some options, the name of the
        environment variable that gives the default."""
        options, others = self.read(words)
        self.answer_help(options)
        self.check(options)
        check_clusters(options.get("clusters") or options.get("cluster"))
        found = {name: os.environ.get(variable) for name, variable in (variables or {}).items()}
        defaults = {name: text for name, text in found.items() if text and name not in options}
        return defaults | options, others


def unsupported(what: str) -> Refusal:
    return Refusal(f"fairq does not support {what}: see what differs, in docs/using/slurm.md")


def _next(unread: list[str], complaint: str) -> str:
    if not unread:
        raise _misuse(complaint)
    return unread.pop()


def _misuse(message: str) -> Refusal:
    name = command_name()
    hint = f'Try "{name} --help" for more information'
    code = 255 if name in ("sbatch", "srun", "salloc") else 1
    return Refusal(f"{name}: {message}", hint, code=code, is_bare=True)


def listed(options: Options, *names: str) -> list[str]:
    """The comma-separated items of these options."""
    return [item for name in names for item in options.get(name, "").split(",") if item]
