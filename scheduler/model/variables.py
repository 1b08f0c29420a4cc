"""`$NAME` and `~` in a job's paths and in its `env`. Each is replaced once, and a second `$` before
one that would be keeps it as text."""

import re
from collections.abc import Callable, Iterator
from functools import lru_cache

Lookup = Callable[[str], str | None]

# These need no braces, whatever follows them.
FIRST_FIVE = ("FAIRQ_RANK", "FAIRQ_COUNT", "FAIRQ_JOB_ID", "FAIRQ_BATCH_ID", "FAIRQ_ATTEMPT")
OF_EVERY_JOB = (*FIRST_FIVE, "FAIRQ_CPU", "FAIRQ_IO")
# The patterns here are compiled when they are first used, since every command imports this.
_PADDED = r"(?s)\{?(.*?)(?::0(\d\d?))?\}?"
PROXIES = tuple(
    spell(f"{scheme}_proxy")
    for scheme in ("http", "https", "ftp", "all", "no")
    for spell in (str.lower, str.upper)
)

# What others see of a credential. In `exported`, the values of all are under the second name.
HIDDEN, SEALED = "***", ""
OTHER_KEY = "were stored under another secret key than the server's: submit it anew"

# Libraries would otherwise start a thread for each core of the machine. These follow
# OMP_NUM_THREADS...
OPENMP = ("OMP_NUM_THREADS", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS", "NUMEXPR_MAX_THREADS")
# ...and these do not.
OTHER_THREADS = ("GOMAXPROCS", "JULIA_NUM_THREADS", "NUMBA_NUM_THREADS", "RAYON_NUM_THREADS")

_OURS = rf"{'|'.join(FIRST_FIVE)}|FAIRQ_\w+"
_HOME = r"(?:~|\$HOME|\$\{HOME\})(?![^/])"
# All that looks like a variable: `Outer$Inner.class` does not.
_IN_PATH = (
    r"(?a)(?<!\$)(?:(?P<first>(?<![^/:])))?(?P<dollars>\$++)"
    rf"(?P<name>\{{[^}}$]+\}}|\([^)$]+\)|{_OURS}"
    r"|(?(first)[A-Za-z_]\w*|(?:[a-z_]\w*|[A-Z][A-Z0-9_]++(?![a-z]))))"
)
_DATA_DOLLAR = "\0"


def is_private(name: str) -> bool:
    """Whether only its owner may know an exported variable. fairq's own hold a sheet's cells."""
    return name != "PATH" and not name.startswith("FAIRQ_")


def hide_exports(words: list[str]) -> list[str]:
    """The command line of `sbatch` or `srun`, with only the names of what `--export` sets."""
    shown = []
    for before, word in zip(["", *words], words, strict=False):
        flag = "--export=" * word.startswith("--export=")
        if flag or before == "--export":
            word = flag + re.sub(r"""=("[^"]*"|'[^']*'|[^,])*""", f"={HIDDEN}", word[len(flag) :])
        shown.append(word)
    return shown


def after_home(path: str) -> str | None:
    """What follows `~` or `$HOME`, if the path begins with one of them."""
    home = re.match(_HOME, path)
    return path[home.end() :] if home else None


def names_in(path: str) -> Iterator[str]:
    """The names of a path's variables, as they are written, except a leading `$HOME`."""
    found = re.finditer(_IN_PATH, path if (rest := after_home(path)) is None else rest)
    return (match["name"] for match in found if match["dollars"] == "$")


def bare_name(written: str) -> str:
    return _name_and_width(written)[0]


def _name_and_width(written: str) -> tuple[str, int]:
    """`${NAME:03}` has zeros in front, up to three digits."""
    match = re.fullmatch(_PADDED, written)
    assert match
    return match[1], int(match[2] or 0)


def expand_path(path: str, lookup: Lookup) -> str:
    def replace(match: re.Match[str]) -> str:
        if match["dollars"] != "$":
            return match[0][1:]
        name, width = _name_and_width(match["name"])
        value = lookup(name) if name.startswith("FAIRQ_") else None
        return value.zfill(width) if value else match[0]

    if (rest := after_home(path)) is not None and (home := lookup("HOME")):
        return home + re.sub(_IN_PATH, replace, rest)
    return re.sub(_IN_PATH, replace, path) if "$" in path else path


def as_data(text: str) -> str:
    """Mark the dollar signs of a value for a path, so that `escaped` keeps them as text."""
    return text.replace("$", _DATA_DOLLAR)


def escaped(path: str) -> str:
    def escape(match: re.Match[str]) -> str:
        return "$" + match[0] if path[match.start()] == _DATA_DOLLAR else match[0]

    return re.sub(_IN_PATH, escape, path.replace(_DATA_DOLLAR, "$"))


@lru_cache(maxsize=256)
def _in_value_of(name: str) -> re.Pattern[str]:
    own = re.escape(name)
    # Elsewhere `host:~/x` is another machine's home.
    start = "(?<![^:])" if name.endswith("PATH") else "^"
    variable = rf"\{{(?:FAIRQ_\w+|{own})\}}|{own}\b|{_OURS}"
    return re.compile(rf"{start}~(?=/)|(?<!\$)(?P<dollars>\$++)(?P<name>{variable})", re.ASCII)


def expand_value(name: str, value: str, lookup: Lookup) -> str:
    """Expand a value of `env`. The variable's own name gives nothing if it was unset, as in a
    shell."""

    def replace(match: re.Match[str]) -> str:
        if match["dollars"] not in ("$", None):
            return match[0][1:]
        named = (match["name"] or "HOME").strip("{}")
        if (found := lookup(named)) is not None:
            return found
        return "" if named == name else match[0]

    return _in_value_of(name).sub(replace, value) if may_expand(name, value) else value


def may_expand(name: str, value: str) -> bool:
    return "~/" in value or ("$" in value and ("FAIRQ_" in value or name in value))
