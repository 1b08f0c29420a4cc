"""Decides which of fairq's settings stand for a Slurm's, and what has no match."""

import re
import time
from collections import defaultdict

from ...model import Json
from ...model.quantities import format_duration
from ...text import hostlist
from .. import units
from .reading import ASSOCIATION_LIMITS, QOS_LIMITS, OldCluster, Record

# Settings are made in this order, since each kind may name those before it.
KINDS = ("user", "project", "pool", "qos", "reservation")
_PARTITION_LIMITS = """AllowGroups DenyAccounts AllowQos DenyQos MaxNodes MaxCPUsPerNode
    DefMemPerNode MaxMemPerNode MaxMemPerCPU"""
_REPEATING = {"HOURLY", "DAILY", "WEEKDAY", "WEEKEND", "WEEKLY", "TIME_FLOAT"}
_CAPS = {"cpu": "max_cores", "gres/gpu": "max_gpus"}


def _items(record: Record, name: str) -> list[str]:
    return [item for item in record.get(name, "").split(",") if item]


def _seconds(record: Record, name: str) -> int | None:
    return units.parse_limit(record[name]) if name in record else None


def _duration(seconds: int | None) -> str | None:
    return format_duration(seconds * 1000) if seconds else None


class Match:
    """`settings` are by kind and name. Each of the `remarks` says what differs from Slurm."""

    def __init__(self, old: OldCluster) -> None:
        self.settings: dict[str, dict[str, Json]] = {kind: {} for kind in KINDS}
        self.remarks: list[str] = []
        self._old, self._nodes_of = old, dict[str, set[str]]()
        self._members = [a for a in old.associations if a.get("User", "root") != "root"]
        self._add_accounts()
        self._add_users()
        self._add_partitions()
        self._add_qos()
        for reservation in old.reservations:
            self._add_reservation(reservation)
        if licenses := {each["LicenseName"]: int(each["Total"]) for each in old.licenses}:
            self.settings["pool"].setdefault("default", {})["resources"] = licenses

    def _no_match(self, what: str, record: Record, fields: str) -> None:
        if found := [f"{name}={record[name]}" for name in fields.split() if name in record]:
            self.remarks.append(f"{what}: {' '.join(found)} has no match")

    def _caps(self, what: str, record: Record, tres: str, jobs: str) -> Json:
        amounts = dict(item.partition("=")[::2] for item in _items(record, tres))
        for name in sorted(amounts.keys() - _CAPS.keys()):
            self.remarks.append(f"{what}: {tres}={name}={amounts[name]} has no match")
        caps = {cap: int(amounts[name]) for name, cap in _CAPS.items() if name in amounts}
        return caps | ({"max_running": int(record[jobs])} if jobs in record else {})

    def _share(self, what: str, association: Record) -> Json:
        if not (share := association.get("Share", "1")).isdigit():
            self._no_match(what, association, "Share")
        return {"weight": min(max(0.001, int(share) if share.isdigit() else 1), 10**6)}

    def _add_accounts(self) -> None:
        """Slurm lists each account after its parent. The account `root` is no project."""
        for account in self._old.associations:
            if "User" in account or (name := account["Account"]) == "root":
                continue
            what, parent = f"account {name}", account.get("ParentName", "root")
            members = {each["User"] for each in self._members if each["Account"] == name}
            self.settings["project"][name] = {
                **self._share(what, account),
                **self._caps(what, account, "GrpTRES", "GrpJobs"),
                **({} if parent == "root" else {"parent": parent}),
                "members": sorted(members),
            }
            self._no_match(what, account, f"DefaultQOS {ASSOCIATION_LIMITS}")

    def _add_users(self) -> None:
        of_user = defaultdict(list)
        for association in self._members:
            of_user[association["User"]].append(association)
        for user in (user for user in self._old.users if user["User"] in of_user):
            what, theirs = f"user {user['User']}", of_user[user["User"]]
            main = next(
                (a for a in theirs if a["Account"] == user.get("DefaultAccount")), theirs[0]
            )
            jobs = "MaxJobs" if "MaxJobs" in main else "GrpJobs"
            settings = self._share(what, main) | self._caps(what, main, "GrpTRES", jobs)
            if main["Account"] != "root":
                settings |= {"default_project": main["Account"], "require_project": True}
            self.settings["user"][user["User"]] = settings
            self._no_match(what, main, f"Partition DefaultQOS {ASSOCIATION_LIMITS}")
            if len({tuple(map(a.get, ("Share", "GrpTRES", jobs))) for a in theirs}) > 1:
                self.remarks.append(f"{what}: the share and caps in {main['Account']} hold in all")
            if user.get("Admin", "None") != "None":
                self.remarks.append(f"{what}: is no admin here until `fairq user set --admin`")

    def _add_partitions(self) -> None:
        """A node is in one pool. So a partition that overlaps the default one becomes a QOS."""
        nodes = {
            each["PartitionName"]: set(hostlist.expand(each.get("Nodes", "")))
            for each in self._old.partitions
        }
        for partition in sorted(
            self._old.partitions,
            key=lambda each: (each.get("Default") != "YES", -len(nodes[each["PartitionName"]])),
        ):
            what, own = f"partition {(name := partition['PartitionName'])}", nodes[name]
            pool = next((p for p, theirs in self._nodes_of.items() if theirs & own), None)
            self._no_match(what, partition, _PARTITION_LIMITS)
            if not self._nodes_of:
                self._add_pool("default", partition, own)
                self.settings["qos"][name] = {}  # So that `--partition` can still name it.
            elif pool is None:
                self._add_pool(name, partition, own)
            elif pool == "default":
                self.settings["qos"][name] = self._as_qos(partition)
                if own != self._nodes_of[pool]:
                    self.remarks.append(f"{what}: as a QOS, it runs on any node of pool default")
            else:
                self.remarks.append(f"{what}: has no match, as it shares nodes with pool {pool}")

    def _limits_of(self, partition: Record) -> Json:
        accounts = _items(partition, "AllowAccounts")
        return {
            "default_timeout": _duration(_seconds(partition, "DefaultTime")),
            "max_timeout": _duration(_seconds(partition, "MaxTime")),
            "projects": [a for a in accounts if a in self.settings["project"]]
            if accounts
            else None,
        }

    def _add_pool(self, name: str, partition: Record, nodes: set[str]) -> None:
        settings = self.settings["pool"][name] = self._limits_of(partition)
        settings["shared_filesystem"], self._nodes_of[name] = True, nodes
        if per_cpu := partition.get("DefMemPerCPU", self._old.configuration.get("DefMemPerCPU")):
            settings["memory_per_core"] = f"{per_cpu}Mi"
        self._no_match(f"partition {partition['PartitionName']}", partition, "QoS")
        where = hostlist.compress(hostlist.in_order(nodes)) or "no node"
        self.remarks.append(f"pool {name}: start `fairq worker --pool {name}` on {where}")

    def _as_qos(self, partition: Record) -> Json:
        what, settings = f"partition {partition['PartitionName']}", self._limits_of(partition)
        if not settings["max_timeout"] and self.settings["pool"]["default"]["max_timeout"]:
            settings["max_timeout"] = "3650d"
        for own in (each for each in self._old.qos if each["Name"] == partition.get("QoS")):
            settings |= self._caps(what, own, "MaxTRESPU", "MaxJobsPU")
        first = next((p for p in self._old.partitions if p.get("Default") == "YES"), partition)
        return settings | {"rank": int(partition["PriorityTier"]) - int(first["PriorityTier"])}

    def _add_qos(self) -> None:
        """A batch with no QOS stands for `normal`, which therefore has rank 0."""
        normal = next((qos for qos in self._old.qos if qos["Name"] == "normal"), {})
        self._no_match("QOS normal", normal, f"MaxWall MaxTRESPU MaxJobsPU {QOS_LIMITS}")
        preempted = {name for qos in self._old.qos for name in _items(qos, "Preempt")}
        first = next((p for p in self._old.partitions if p.get("Default") == "YES"), {})
        for qos in (qos for qos in self._old.qos if qos is not normal):
            what, wall = f"QOS {(name := qos['Name'])}", _seconds(qos, "MaxWall")
            self._no_match(what, qos, QOS_LIMITS)
            if wall and "PartitionTimeLimit" not in _items(qos, "Flags"):
                wall = min(wall, _seconds(first, "MaxTime") or wall)
            if name in self.settings["qos"]:
                self.remarks.append(f"{what}: it and the partition of that name are one QOS here")
            own = {
                "rank": min(10**9, int(qos["Priority"]) - int(normal.get("Priority", 0))),
                "preemptible": name in preempted,
                **({"max_timeout": _duration(wall)} if wall else {}),
                **self._caps(what, qos, "MaxTRESPU", "MaxJobsPU"),
                **self._who_may_use(name),
            }
            self.settings["qos"][name] = self.settings["qos"].get(name, {}) | own

    def _who_may_use(self, qos: str) -> Json:
        """An account is named if all who are in it or beneath it may, and any other user alone."""
        allowed = [each for each in self._members if qos in _items(each, "QOS")]
        if len(allowed) == len(self._members):
            return {}
        projects, closed = self.settings["project"], {"root"}
        for account in {
            each["Account"] for each in self._members if qos not in _items(each, "QOS")
        }:
            while account in projects:
                closed.add(account)
                account = projects[account].get("parent", "")
        return {
            "projects": sorted({each["Account"] for each in allowed} - closed),
            "users": sorted({each["User"] for each in allowed if each["Account"] in closed}),
        }

    def _add_reservation(self, reservation: Record) -> None:
        what, flags = f"reservation {reservation['ReservationName']}", _items(reservation, "Flags")
        nodes = set(hostlist.expand(reservation.get("Nodes", "")))
        pools = [pool for pool, theirs in self._nodes_of.items() if theirs & nodes]
        users, accounts = (_items(reservation, name) for name in ("Users", "Accounts"))
        is_a_ban = any(name.startswith("-") for name in users + accounts)
        if len(pools) != 1 or is_a_ban or "Groups" in reservation:
            self.remarks.append(
                f"{what}: has no match unless it names who may use one pool's nodes"
            )
            return
        if int(reservation["EndTime"]) <= time.time():
            return
        if repeats := _REPEATING.intersection(flags):
            self.remarks.append(f"{what}: {min(repeats)} has no match, so it is set only once")
        settings: Json = {
            "pool": pools[0],
            "from": units.for_the_api(int(reservation["StartTime"])),
            "until": units.for_the_api(int(reservation["EndTime"])),
            "users": [name for name in users if name in self.settings["user"]],
            "projects": [name for name in accounts if name in self.settings["project"]],
        }
        if not (settings["users"] or settings["projects"] or "MAINT" in flags):
            self.remarks.append(f"{what}: none of its users is imported, so it is for nobody")
        if cores := "CoreIDs" in reservation and re.search(r"cpu=(\d+)", reservation["TRES"]):
            settings["cores"] = int(cores[1])
        else:
            settings["instances"] = hostlist.in_order(nodes)
        self.settings["reservation"][reservation["ReservationName"]] = settings
