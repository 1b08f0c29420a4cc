"""`fairq slurm import`: sets what differs between a Slurm's settings and the server's."""

import json
from typing import NamedTuple

from ..client.connection import Json
from ..model import FairqError, Problem
from ..slurm.moving.matching import KINDS, Match
from ..slurm.moving.reading import read_cluster
from ..slurm.units import seconds_of
from .output import print_json, print_table, say, wants_json
from .patience import connect
from .settings import path_of, plural


class Change(NamedTuple):
    kind: str
    name: str
    settings: Json


def _differing(wanted: Json, present: Json) -> Json:
    """Members and resources that were added here are kept."""
    if "members" in wanted:
        had = present.get("members", [])
        wanted = wanted | {"members": had + [m for m in wanted["members"] if m not in had]}
    if "resources" in wanted:
        wanted = wanted | {"resources": present.get("resources", {}) | wanted["resources"]}

    def plain(name: str, value: object) -> object:
        if name in ("from", "until") and isinstance(value, str):
            return seconds_of(value)
        return sorted(value) if isinstance(value, list) else value

    return {n: v for n, v in wanted.items() if plain(n, v) != plain(n, present.get(n))}


def _changes(match: Match) -> list[Change]:
    server, changes, last = connect(), [], []
    for kind in KINDS:
        present = {each["name"]: each for each in server.get(path_of(kind))[plural(kind)]}
        for name, wanted in match.settings[kind].items():
            settings = _differing(wanted, present.get(name, {}))
            # A project names its members, so they come before it, and their default after it.
            if late := {n: settings.pop(n) for n in ("default_project",) if n in settings}:
                last.append(Change(kind, name, late))
            if settings or name not in present:
                changes.append(Change(kind, name, settings))
    return changes + last


def _in_words(settings: Json) -> str:
    def text(value: object) -> str:
        if isinstance(value, list):
            return ",".join(value) or "none"
        return value if isinstance(value, str) else json.dumps(value)

    return " ".join(f"{name}={text(value)}" for name, value in settings.items())


def import_cluster(is_dry_run: bool) -> None:
    if not connect().get("/me")["admin"]:
        raise FairqError("only an admin of fairq can import a cluster")
    changes = _changes(match := Match(read_cluster()))
    if wants_json():
        print_json({"changes": [each._asdict() for each in changes], "remarks": match.remarks})
    else:
        if changes:
            rows = ((each.kind, each.name, _in_words(each.settings)) for each in changes)
            print_table(["KIND", "NAME", "SETTINGS"], rows)
        for remark in match.remarks:
            say(remark)
    if is_dry_run or not changes:
        say("nothing was set" if changes else "nothing to set: fairq already has all this")
        return
    server, refused = connect(), 0
    for kind, name, settings in changes:
        try:
            server.change("PUT", path_of(kind, name), settings)
        except Problem as problem:  # One odd name must not keep out all that follows it.
            say(f"{kind} {name} was not set: {problem.detail}")
            refused += 1
    if refused:
        raise FairqError(f"{refused} of {len(changes)} changes were refused; the rest are set")
    say(f"made {len(changes)} changes. Give each user a token, with `fairq token create --user`")
