"""Command lines, read as GNU getopt does: Python's own takes no optional values."""

import sys
from collections.abc import Iterable

from .talking import VERSION, Refusal, command_name, warn_ignored

Options = dict[str, str]
"""By their long names. One that takes no value has an empty one."""

_OF_EVERY_COMMAND = "V:version help usage v:verbose"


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
        """With the other words. If it `stops`, those begin at the first that is no option."""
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
        """The last stands last, so that it wins over those that contradict it."""
        before = options.pop(name, None)
        options[name] = f"{before},{value}" if before and name in self._gathered else value

    def answer_help(self, options: Options) -> None:
        """Exits if it has."""
        if "version" in options:
            print(f"slurm {VERSION}")
        elif "help" in options or "usage" in options:
            print(f"Usage: {command_name()} [OPTIONS...]\n\nfairq's; see Slurm's manual.")
            for title in (t for t in ("honoured", "ignored", "refused") if getattr(self, t)):
                print(
                    f"\n{title.title()}:", *(f"--{name}" for name in sorted(getattr(self, title)))
                )
        else:
            return
        sys.exit(0)

    def check(self, options: Options) -> None:
        """Nothing that is not honoured passes in silence."""
        for name in (name for name in options if name in self.refused):
            raise unsupported(f"--{name}")
        warn_ignored([f"--{name}" for name in options if name in self.ignored])

    def parse(
        self, words: Iterable[str], defaults: Options | None = None
    ) -> tuple[Options, list[str]]:
        options, others = self.read(words)
        self.answer_help(options)
        self.check(options)
        return {n: v for n, v in (defaults or {}).items() if n not in options} | options, others


def unsupported(what: str) -> Refusal:
    return Refusal(f"fairq does not support {what}: see what differs, in docs/using/slurm.md")


def _next(unread: list[str], complaint: str) -> str:
    if not unread:
        raise _misuse(complaint)
    return unread.pop()


def _misuse(message: str) -> Refusal:
    name = command_name()
    hint, code = f'Try "{name} --help" for more information', 255 if name in _STARTING else 1
    return Refusal(f"{name}: {message}", hint, code=code, is_bare=True)


_STARTING = ("sbatch", "srun", "salloc")


def listed(options: Options, *names: str) -> list[str]:
    """The items of these options, which have commas between."""
    return [item for name in names for item in options.get(name, "").split(",") if item]
