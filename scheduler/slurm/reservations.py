"""Reservations, as `scontrol show reservation` and `sinfo -T` show them."""

import math
import time

from ..model import Json
from ..model.quantities import parse_cpu
from . import nodes, units
from .jobs import NULL
from .nodes import Inventory

# Slurm gives one that has no end this length.
YEAR_SECONDS = 365 * 86_400
NONE = "No reservations in the system"


def _described(reservation: Json, cluster: Inventory) -> Json:
    start = units.seconds_of(reservation["from"]) or time.time()
    end = units.seconds_of(reservation["until"]) or start + YEAR_SECONDS
    kept = [node for node in cluster.instances if node["name"] in reservation["on"]]
    cores = sum(int(node["cores"]) for node in kept)
    if reservation["cores"] or reservation["gpus"]:
        asked = reservation["cores"] and math.ceil(parse_cpu(reservation["cores"]) / 1000)
        cores = asked or reservation["gpus"]
    is_maintenance = not (reservation["users"] or reservation["projects"])
    flags = ["MAINT"] * is_maintenance + ["SPEC_NODES"] * bool(reservation["instances"])
    return reservation | {
        "start": units.format_moment(start),
        "end": units.format_moment(end),
        "length": units.format_length(end - start, is_full=True),
        "nodes": nodes.list_of(kept) or NULL,
        "n_nodes": len(kept),
        "cores": cores,
        "flags": ",".join(flags),
        "state": "ACTIVE" if reservation["state"] == "Active" else "INACTIVE",
    }


def described(cluster: Inventory) -> list[Json]:
    present = (each for each in cluster.reservations.values() if each["state"] != "Ended")
    return [_described(each, cluster) for each in present]


def lines_of(shown: Json) -> list[str]:
    users, accounts = (",".join(shown[key]) or NULL for key in ("users", "projects"))
    return [
        "ReservationName={name} StartTime={start} EndTime={end} Duration={length}".format_map(
            shown
        ),
        "Nodes={nodes} NodeCnt={n_nodes} CoreCnt={cores} Features=(null) ".format_map(shown)
        + "PartitionName={pool} Flags={flags}".format_map(shown),
        f"TRES=cpu={shown['cores']}" + f",gres/gpu={shown['gpus']}" * bool(shown["gpus"]),
        f"Users={users} Groups={NULL} Accounts={accounts} Licenses={NULL} State={shown['state']} "
        f"BurstBuffer={NULL} Watts=n/a",
        f"MaxStartDelay={NULL}",
    ]


def print_table(cluster: Inventory, has_header: bool) -> None:
    keys = ("name", "state", "start", "end", "length", "nodes")
    rows = [[each[key] for key in keys] for each in described(cluster)]
    if not rows:
        print(NONE)
        return
    headings = ["RESV_NAME", "STATE", "START_TIME", "END_TIME", "DURATION", "NODELIST"]
    width = max(len(row[0]) for row in (headings, *rows))
    for name, *rest in [headings] * has_header + rows:
        print("{}  {:>8}  {:>19}  {:>19}  {:>11}  {}".format(name.ljust(width), *rest))
