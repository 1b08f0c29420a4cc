"""Reads YAML by the type of each field, where YAML itself would guess: `010` is ten for a count,
and `1.10` or `no` is text for a name. A value of the wrong type stays text, for the server to
refuse."""

import re
from itertools import chain, pairwise
from typing import Any

import yaml
from msgspec import Struct
from msgspec import inspect as types
from yaml import MappingNode, Node, ScalarNode, SequenceNode
from yaml.composer import Composer

from ..model import schema
from ..model.schema import Shape

# The most characters that aliases may stand for. Nested ones can expand a small file without bound.
MOST_ALIASED = 100_000_000

_TAG = "tag:yaml.org,2002:"
_WHOLE = re.compile(r"[+-]?[0-9][0-9_]{0,30}|0x[0-9a-fA-F]{1,16}")
_DECIMAL = re.compile(r"[+-]?(?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:[eE][+-]?[0-9]{1,2})?")
# A ` #` that is likely part of the command: a digit follows it, or a redirection or a pipe does.
_UNINTENDED_COMMENT = re.compile(r"[ \t]+#(?:\d|[^\s#][^\r\n]*[>|])")
# In these fields, `~` is the home directory and not null.
_PATH_FIELDS = ("cwd", "from", "to", "log_directory")
# These fields stay text even if they look like numbers. Kubernetes needs that in a pod's template,
# and a pool whose `instance` was read differently would have its instances replaced.
_TEXT = {"cpu", "memory", "timeout", "time_limit", "idle_timeout", "boot_timeout", "value", "name"}
_TEXT |= {"image", "namespace", "labels", "annotations", "nodeSelector", "command", "args"}
_ANY_TEXT = schema.shape_of(str | list[str] | dict[str, str] | None)
_NO_BREAK_SPACE = "a no-break space, as from a web page, stands for a space: type it again"


def read_yaml(text: str, kind: type[Struct]) -> Any:
    """Raises a ValueError that names the line."""
    # YAML allows tabs before a comment and on a blank line, though libyaml does not. A line that
    # begins with one is never part of a `|` or `>` block, so this changes no value.
    text = re.sub(r"(?<![^\r\n])\t[ \t]*+(?![^#\r\n])", "", text) if "\t" in text else text
    try:
        loader = _Loader(text)
        root = loader.get_single_node()
        if root is None:
            return None
        if _expanded_size(root, {}) > MOST_ALIASED + 8 * len(text):
            raise ValueError(f"its aliases stand for over {MOST_ALIASED:,} characters")
        read = loader.read(root, schema.shape_of(kind))
    except yaml.reader.ReaderError as error:
        line = text.encode().count(b"\n", 0, error.position) + 1
        raise ValueError(
            f"line {line}: remove the control character U+{error.character:04X}"
        ) from None
    except yaml.MarkedYAMLError as error:
        raise ValueError(_explain(error, text)) from None
    if isinstance(read, dict) and isinstance(read.get("jobs"), list):
        _refuse_ambiguous_parents([job for job in read["jobs"] if isinstance(job, dict)])
    return read


class _Loader(Composer, yaml.CSafeLoader):
    """libyaml parses, since the parsers in Python, PyYAML's and ruamel.yaml's, are several times
    slower and refuse a tab between two words. The tree is built in Python, because libyaml's
    binding hides a leading `!`, and crashes on a file that is nested too deeply."""

    def __init__(self, text: str) -> None:
        yaml.CSafeLoader.__init__(self, text)
        Composer.__init__(self)
        self._text = text
        self._read: dict[tuple[Node, int], Any] = {}
        self._checked: set[Node] = set()

    def compose_node(self, parent: Node | None, index: Any) -> Node:
        """`command: ! grep error log` would lose its `!`."""
        event = self.peek_event()
        tag = getattr(event, "tag", None)
        if event and tag and not tag.startswith(_TAG):
            raise _error_at(event, "YAML takes a leading ! for a tag: put the text in quotes")
        return super().compose_node(parent, index)

    def read(self, node: Node, shape: Shape, field: str = "") -> Any:
        if isinstance(node, ScalarNode):
            return self._scalar(node, shape, field)
        if (node, id(shape)) not in self._read:  # An alias is read once.
            kinds = schema.LISTS if isinstance(node, SequenceNode) else (types.DictType,)
            if schema.takes(shape, types.StrType) and not schema.takes(shape, *kinds):
                raise _error_at(node, f"{field} takes text: put it in quotes")
            if isinstance(node, MappingNode):
                read: Any = self._mapping(node, shape)
            else:
                read = [self.read(item, schema.inside(shape, 0), field) for item in node.value]
            self._read[node, id(shape)] = read
        return self._read[node, id(shape)]

    def _mapping(self, node: MappingNode, shape: Shape) -> dict[str, Any]:
        self.flatten_mapping(node)
        for key, value in node.value:
            _refuse_lost_text(self._text, key, value)
        pairs = {key.value: value for key, value in node.value}
        kind = pairs["kind"].value if "kind" in pairs else None
        is_of_text = schema.takes(shape, types.DictType)
        mapping = {}
        for name, value in pairs.items():
            inner = schema.inside(shape, name, kind)
            if isinstance(inner, types.AnyType) and name in _TEXT:
                inner = _ANY_TEXT
            mapping[name] = self.read(value, inner, "each value" if is_of_text else name)
        return mapping

    def flatten_mapping(self, node: MappingNode) -> None:
        """Look for repeated keys before `<<` merges in others, which may be overridden."""
        if node not in self._checked:
            self._checked.add(node)
            _check_keys(node)
        super().flatten_mapping(node)

    def _scalar(self, node: ScalarNode, shape: Shape, field: str) -> Any:
        text, guess = str(node.value), node.tag.removeprefix(_TAG)
        takes_text = schema.takes(shape, types.StrType)
        if guess == "null":
            is_text = takes_text and not schema.takes(shape, types.NoneType)
            return text if is_text or (text == "~" and field in _PATH_FIELDS) else None
        if isinstance(shape, types.AnyType):  # As kubectl reads it: `defaultMode: 0644` is octal.
            is_value = guess in ("int", "float", "bool") and ":" not in text
            return self._guessed(node) if is_value else text
        if node.style or (takes_text and field in _TEXT):
            return text
        if guess == "bool" and schema.takes(shape, types.BoolType):
            return self._guessed(node)
        if takes_text and not schema.takes(shape, types.FloatType):
            is_id = schema.takes(shape, types.IntType) and re.fullmatch("[1-9][0-9]{0,18}", text)
            return int(text) if is_id else text
        if _WHOLE.fullmatch(text):
            return int(text.replace("_", ""), 16 if "x" in text else 10)
        return float(text) if _DECIMAL.fullmatch(text) else text

    def _guessed(self, node: ScalarNode) -> Any:
        """The value as YAML reads it. One that belies its tag, as `!!bool maybe` does, is text."""
        try:
            return self.construct_object(node)
        except (LookupError, ValueError):
            return node.value


def _error_at(node: Node | yaml.Event, problem: str) -> ValueError:
    return ValueError(f"line {node.start_mark.line + 1 if node.start_mark else 1}: {problem}")


def _check_keys(node: MappingNode) -> None:
    seen = set()
    for key, _ in node.value:
        if not isinstance(key, ScalarNode):
            raise _error_at(
                key, "YAML takes text that begins with { or [ for more than text: quote it"
            )
        if "\xa0" in key.value and not key.style:
            raise _error_at(key, _NO_BREAK_SPACE)
        if key.value in seen:
            raise _error_at(key, f"the key {key.value} is given twice")
        seen.add(key.value)


def _refuse_lost_text(text: str, key: Node, value: Node) -> None:
    """Refuse valid YAML that silently drops or splits what its author wrote."""
    between = text[key.end_mark.index : value.start_mark.index + 1]
    if value.value == "" and ":" not in between and value.start_mark.index >= key.end_mark.index:
        raise _error_at(
            key, f"{key.value} has no value: if it follows a comma in one, put that in quotes"
        )
    if key.value != "command":
        return
    if isinstance(value, SequenceNode):
        written = text[value.start_mark.index : value.end_mark.index]
        gaps = (
            text[a.end_mark.index - 1 : b.start_mark.index + 1] for a, b in pairwise(value.value)
        )
        if ", " in written and any(re.fullmatch(r"\d,\d", gap) for gap in gaps):
            raise _error_at(
                value, "a comma ends a word of the command: quote that word, or add a space"
            )
    elif re.match(r"\s*:[ \t]+#!", text[key.end_mark.index : key.end_mark.index + 80]):
        raise _error_at(
            key, "YAML takes #! for a comment: write `command: |`, and the script beneath it"
        )
    elif isinstance(value, ScalarNode) and value.style == ">" and value.value.startswith("#"):
        raise _error_at(value, "> joins the lines, so # would hide the rest: write `command: |`")
    elif (
        isinstance(value, ScalarNode)
        and not value.style
        and _UNINTENDED_COMMENT.match(text, value.end_mark.index)
    ):
        raise _error_at(
            value, "YAML takes # for a comment: put the command in quotes, or a space after #"
        )


def _explain(error: yaml.MarkedYAMLError, text: str) -> str:
    marks = [mark for mark in (error.problem_mark, error.context_mark) if mark]
    said, lines = f"{error.context} {error.problem}", text.splitlines() or [""]
    numbers = [min(mark.line, len(lines) - 1) for mark in marks] or [0]
    for number in (*numbers, max(0, numbers[0] - 1)):
        if "\xa0" in lines[number]:
            return f"line {number + 1}: {_NO_BREAK_SPACE}"
        if re.match(r"[ -]*\t", lines[number]):
            return f"line {number + 1}: a tab stands where YAML needs spaces: replace it"
    if "nesting depth" in said:
        return "it is nested too deeply"
    if "single document" in said:
        return f"line {numbers[0] + 1}: a second document begins here, and a file may have only one"
    if "quoted scalar" in said and "escape" not in said and "unexpected" in said:
        return f"line {numbers[-1] + 1}: a quote that begins here is not closed"
    if "escape" in said:
        remedy = "in double quotes a backslash is special: use single quotes"
    elif "flow" in said:
        remedy = "close each [ and {, and put text that has one of [ ] { } , : in quotes"
    else:
        remedy = (
            "check that it is indented like its neighbours, with a space after each name's colon, "
            "and put the whole text in quotes if it has ': ', or begins with a sign or a quote"
        )
    return (
        f"line {numbers[0] + 1}: cannot read {lines[numbers[0]].strip()[:60]!r} as YAML: {remedy}"
    )


def _expanded_size(node: Node, sizes: dict[int, int]) -> int:
    if isinstance(node, ScalarNode):
        return len(node.value) + 4
    if id(node) not in sizes:
        inner = chain(*node.value) if isinstance(node, MappingNode) else node.value
        sizes[id(node)] = 4 + sum(_expanded_size(child, sizes) for child in inner)
    return sizes[id(node)]


def _refuse_ambiguous_parents(jobs: list[dict[str, Any]]) -> None:
    names = {job["name"] for job in jobs if isinstance(job.get("name"), str)}
    for job in jobs:
        for parent in job["after"] if isinstance(job.get("after"), list) else ():
            if isinstance(parent, int) and str(parent) in names:
                raise ValueError(f"after: {parent} is both an id and a name; quote it for the name")
