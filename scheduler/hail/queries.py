"""Hail's two query languages, compiled to conditions. What users write is only ever a parameter."""

import math
import re
from collections.abc import Callable, Mapping
from datetime import datetime
from typing import Any

from ..db.search import Where
from ..model import attributes, states
from .conventions import bad

MOST_TERMS = 32

EXACT = ("=", "==", "!=")
MATCH = (*EXACT, "=~", "!~")
ORDER = (*EXACT, "<", "<=", ">", ">=")
_OPERATOR = re.compile(r"[=!<>~]+")

JOB_STATES = {
    **{
        name.lower(): [number for number, other in enumerate(states.STATE_NAMES) if other == name]
        for name in states.STATE_NAMES
    },
    "live": [state for state in states.UNFINISHED if state != states.PENDING],
    "bad": [*states.FAILURES],
    "done": [*states.FINISHED],
}
_LINES = "FROM job_lines l WHERE l.batch_id = b.id AND l.live = 1"
_BAD = " + ".join(f"l.{states.STATES[state].column}" for state in states.FAILURES)
_ATTEMPTS = "FROM attempts x WHERE x.job = j.id"
BATCH_STATES = {
    "running": "b.stage + 0 = 1",
    "complete": "b.stage + 0 = 2",
    "success": f"b.stage + 0 = 2 AND NOT EXISTS (SELECT 1 {_LINES} AND {_BAD} + l.n_cancelled > 0)",
    "failure": f"EXISTS (SELECT 1 {_LINES} AND {_BAD} > 0)",
    "cancelled": "b.cancel_cause > 0",
    "closed": "1 = 1",
    "open": "1 = 0",
}


def _parsed(kind: str, parse: Callable[[str], Any]) -> Callable[[str], Any]:
    def checked(text: str) -> Any:
        try:
            value = parse(text)
            if math.isfinite(value) and abs(value) < 2**62:
                return value
        except (ValueError, OverflowError):
            pass  # Refused below, as is one that is out of range.
        raise bad(f"expected {kind}, but found {text[:40]}")

    return checked


def _milliseconds(text: str) -> int:
    if (moment := datetime.fromisoformat(text)).tzinfo is None:
        raise ValueError(text)
    return round(moment.timestamp() * 1000)


_int = _parsed("int", int)
_date = _parsed("date", _milliseconds)
_seconds = _parsed("float", lambda text: float(text) * 1000)
_money = _parsed("float", lambda text: float(text.removeprefix("$")))


def _negated(condition: str) -> str:
    return f"NOT COALESCE(({condition}), 0)"


class _Compiler:
    """`ordered` has, for each field, its parser and a condition with a place for the comparison."""

    table: str
    states: Mapping[str, str]
    ordered: Mapping[str, tuple[Callable[[str], Any], str]]

    def __init__(self) -> None:
        self._params: dict[str, Any] = {}

    def compile(self, text: str, version: int) -> Where:
        terms = text.split() if version == 1 else [t.strip() for t in text.split("\n") if t.strip()]
        if len(terms) > MOST_TERMS:
            raise bad(f"a query may have at most {MOST_TERMS} terms")
        if re.search("[\ud800-\udfff]", text):
            raise bad("could not parse term: it is not UTF-8")
        conditions = map(self._version_1 if version == 1 else self._version_2, terms)
        return Where([f"({condition})" for condition in conditions], self._params)

    def bind(self, value: Any) -> str:
        self._params[name := f"q{len(self._params)}"] = value
        return f":{name}"

    def _version_1(self, term: str) -> str:
        positive = term.removeprefix("!")
        if "=" in positive:
            condition = self.pair(*positive.split("=", 1))
        elif positive.startswith("has:"):
            condition = self._has(attributes.encode_key(positive.removeprefix("has:")))
        elif not (condition := self.states.get(positive) or self.prefixed(positive)):
            raise bad(f"could not parse term {term[:80]}: it is no state, key=value or has:key")
        return condition if positive == term else _negated(condition)

    def _version_2(self, term: str) -> str:
        if quoted := re.fullmatch(r'"([^"]+)"', term):
            return self.word(quoted[1], exact=True)
        parts = [part.strip() for part in _OPERATOR.split(term)]
        if len(parts) > 2 or not all(parts) or term[0] == '"' or re.search(r"\s", "".join(parts)):
            raise bad(f"could not parse term {term[:80]}")
        if not (operator := _OPERATOR.search(term)):
            return self.word(term, exact=False)
        return self.comparison(parts[0], operator[0], parts[1])

    def comparison(self, key: str, operator: str, value: str) -> str:
        if key == "state":
            _expect(operator, EXACT)
            if value not in self.states:
                raise bad(f"unknown state {value[:40]}")
            return _negated(self.states[value]) if operator == "!=" else self.states[value]
        if key in self.ordered:
            parse, condition = self.ordered[key]
            return condition.format(f"{_expect(operator, ORDER)} {self.bind(parse(value))}")
        _expect(operator, MATCH)
        has_key = self._has(stored := attributes.encode_key(key))
        if "~" in operator:
            column = f"{self.table}.attributes"
            rest = f"SUBSTR({column}, INSTR({column}, {self.bind(stored)}) + {len(stored)})"
            end = f"INSTR({rest}, {self.bind(attributes.BEFORE_KEY)})"
            matches = f"INSTR({rest}, {self.bind(value.encode())}) BETWEEN 1 AND {end}"
        else:
            matches = self._has(attributes.encode_pair(key, value))
        return f"{has_key} AND {'NOT' if operator[0] == '!' else ''} ({matches})"

    def _has(self, stored: bytes) -> str:
        return f"INSTR({self.table}.attributes, {self.bind(stored)}) > 0"

    def pair(self, key: str, value: str) -> str:
        return self._has(attributes.encode_pair(key, value))

    def prefixed(self, term: str) -> str:
        return ""

    def word(self, word: str, exact: bool) -> str:
        if not exact:
            return self._has(word.encode())
        wholes = (attributes.encode_key(word), attributes.encode_value(word))
        return " OR ".join(map(self._has, wholes))


def _expect(operator: str, allowed: tuple[str, ...]) -> str:
    """The operator in SQL."""
    if operator not in allowed:
        raise bad(f"unexpected operator {operator[:10]}; expected one of {' '.join(allowed)}")
    return {"==": "=", "!=": "<>"}.get(operator, operator)


class BatchQuery(_Compiler):
    table, states = "b", BATCH_STATES
    ordered = {
        "batch_id": (_int, "b.id {}"),
        "start_time": (_date, "b.created_at {}"),
        "end_time": (_date, "b.finished_at {}"),
        "duration": (_seconds, "b.finished_at - b.created_at {}"),
        "cost": (_money, f"(SELECT COALESCE(SUM(l.cost), 0) {_LINES}) {{}}"),
    }
    _NAMES = {"user": "b.user_name", "billing_project": "b.project"}

    def prefixed(self, term: str) -> str:
        key, colon, name = term.partition(":")
        return self.comparison(key, "=", name) if colon and key in self._NAMES else ""

    def comparison(self, key: str, operator: str, value: str) -> str:
        if key in self._NAMES:
            return f"{self._NAMES[key]} {_expect(operator, EXACT)} {self.bind(value)}"
        return super().comparison(key, operator, value)


class JobQuery(_Compiler):
    """Its conditions take the parameter `zero`: the key that Hail's job id 0 would have."""

    _EXIT_CODE = f"CASE WHEN j.state IN {states.SUCCESS, states.FAILED} THEN a.exit_code END"
    table = "o"
    states = {k: f"j.state IN ({', '.join(map(str, some))})" for k, some in JOB_STATES.items()}
    ordered = {
        "job_id": (_int, "j.id - :zero {}"),
        "start_time": (_date, f"EXISTS (SELECT 1 {_ATTEMPTS} AND x.started_at {{}})"),
        "end_time": (_date, f"EXISTS (SELECT 1 {_ATTEMPTS} AND x.finished_at {{}})"),
        "duration": (_seconds, f"(SELECT SUM(x.finished_at - x.started_at) {_ATTEMPTS}) {{}}"),
        "cost": (_money, f"(SELECT COALESCE(SUM(x.cost), 0) {_ATTEMPTS}) {{}}"),
        "exit_code": (_int, f"{_EXIT_CODE} {{}}"),
    }

    def __init__(self, pools: Mapping[int, str]) -> None:
        """`pools` has Hail's name for the pool of each of the batch's lines."""
        super().__init__()
        self._pools = pools

    def pair(self, key: str, value: str) -> str:
        return self.comparison(key, "=", value) if key == "job_id" else super().pair(key, value)

    def word(self, word: str, exact: bool) -> str:
        return f"{super().word(word, exact)} OR {self._instance('=' if exact else '=~', word)}"

    def comparison(self, key: str, operator: str, value: str) -> str:
        if key == "exit_code" and value == "null":
            return (
                f"{self._EXIT_CODE} IS {'NULL' if _expect(operator, EXACT) == '=' else 'NOT NULL'}"
            )
        if key == "exit_code" and operator == "!=":
            return _negated(super().comparison(key, "=", value))
        if key == "instance":
            return self._instance(operator, value)
        if key == "instance_collection":
            _expect(operator, MATCH)
            lines = [
                line
                for line, pool in self._pools.items()
                if (value in pool if "~" in operator else value == pool) != (operator[0] == "!")
            ]
            return f"l.id IN {self.bind(lines or [-1])}"
        return super().comparison(key, operator, value)

    def _instance(self, operator: str, value: str) -> str:
        _expect(operator, MATCH)
        name = self.bind(value)
        matches = f"INSTR(x.instance, {name}) > 0" if "~" in operator else f"x.instance = {name}"
        return (
            f"EXISTS (SELECT 1 {_ATTEMPTS} AND {'NOT' if operator[0] == '!' else ''} ({matches}))"
        )
