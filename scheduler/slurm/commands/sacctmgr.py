"""sacctmgr, for looking only: accounts are projects, which `fairq project` changes."""

from typing import NamedTuple

from ...model import Json
from .. import tables
from ..controller import Controller
from ..jobs import own_login
from ..nodes import Inventory, time_limit_of
from ..options import Table
from ..talking import CLUSTER, Refusal
from ..units import format_length

OPTIONS = Table(
    "s:associations h:help i:immediate n:noheader p:parsable P:parsable2 Q:quiet r:readonly"
)
_USUAL = {
    "users": "User,DefAcct,Admin",
    "associations": "Cluster,Account,User,Partition,Share,QOS",
    "accounts": "Account,Descr,Org",
    "clusters": "Cluster",
    "qos": "Name,Priority,PreemptMode,MaxWall,MaxTRESPU,MaxJobsPU",
}
_UNLIMITED = """Partition Priority GrpJobs GrpTRES GrpSubmit GrpWall GrpTRESMins MaxJobs MaxTRES
    MaxTRESPerNode MaxTRESPU MaxJobsPU MaxSubmit MaxSubmitPU MaxWall MaxTRESMins DefaultQOS"""


class Association(NamedTuple):
    user: str
    account: str
    default_account: str
    is_admin: bool
    qos: list[str]


FIELDS: list[tuple[str, int, tables.Getter]] = [
    ("Account", 10, lambda row: row.account),
    ("Admin", 9, lambda row: "Administrator" if row.is_admin else "None"),
    ("Cluster", 10, lambda row: CLUSTER),
    ("Def Acct", 10, lambda row: row.default_account),
    ("DefaultAccount", 10, lambda row: row.default_account),
    ("Descr", 20, lambda row: row.account),
    ("Org", 20, lambda row: row.account),
    ("QOS", 20, lambda row: ",".join(row.qos)),
    ("Share", 9, lambda row: 1),
    ("User", 10, lambda row: row.user),
    *((name, 10, lambda row: "") for name in _UNLIMITED.split()),
]


def _tres_of(qos: Json) -> str:
    caps = {"cpu": qos.get("max_cores"), "gres/gpu": qos.get("max_gpus")}
    return ",".join(f"{name}={most}" for name, most in caps.items() if most is not None)


def _wall_of(qos: Json) -> str:
    most = qos.get("max_timeout") and time_limit_of(qos, "max_timeout")
    return format_length(most, is_full=True) if most else ""


QOS_FIELDS: list[tuple[str, int, tables.Getter]] = [
    ("Name", 10, lambda qos: qos["name"]),
    ("Priority", 10, lambda qos: qos.get("rank", 0)),
    ("PreemptMode", 11, lambda qos: "requeue" if qos.get("preemptible") else "cluster"),
    ("MaxWall", 11, _wall_of),
    *((name, 13, _tres_of) for name in ("MaxTRESPU", "MaxTRESPerUser")),
    *(
        (name, 9, lambda qos: "" if qos.get("max_running") is None else qos["max_running"])
        for name in ("MaxJobsPU", "MaxJobsPerUser")
    ),
    *((name, 10, lambda qos: "") for name in (*_UNLIMITED.split(), "Flags", "Preempt", "MinTRES")),
]


def _may_use(qos: Json, me: Json, account: str) -> bool:
    users, projects = qos.get("users"), qos.get("projects")
    is_open = me["admin"] or (users is None and projects is None)
    return bool(is_open or me["name"] in (users or ()) or account in (projects or ()))


def main(words: list[str]) -> int:
    options, words = OPTIONS.parse(words)
    verb, entity = (word.lower() for word in [*words, "", ""][:2])
    kind = next((kind for kind in _USUAL if entity and kind.startswith(entity)), None)
    if verb not in ("show", "list") or kind is None:
        raise Refusal(f"fairq's sacctmgr only shows {', '.join(_USUAL)}: see `fairq project`")
    given, has_all = {}, "associations" in options or kind in ("associations", "accounts")
    for word in words[2:]:
        name, has_value, value = word.partition("=")
        has_all |= word.lower().startswith("withassoc")
        if has_value or not word.lower().startswith(("where", "with", "tree")):
            key = name.lower() if has_value and name.lower() not in ("name", "names") else kind
            given[key if key == "qos" else key.rstrip("s")] = value if has_value else word
    known: dict[str, Json] = {"normal": {"name": "normal"}} | Inventory(server := Controller()).qos
    if kind == "qos":
        wanted = [qos for name, qos in known.items() if name in given.get("qos", name).split(",")]
        columns = tables.report_columns(given.get("format", _USUAL[kind]), QOS_FIELDS)
        tables.print_report(columns, wanted, options)
        return 0
    me = server.get("/me")
    accounts = (
        [each["name"] for each in server.get("/projects")["projects"]]
        if me["admin"]
        else ["default", *me["projects"]]
    )
    accounts = [*dict.fromkeys(accounts)] if has_all else [me["default_project"]]
    users = {own_login(), me["name"]}.intersection(given.get("user", own_login()).split(","))
    rows = [
        Association(
            *(user, account, me["default_project"], me["admin"]),
            sorted(name for name, qos in known.items() if _may_use(qos, me, account)),
        )
        for user in sorted(users)[:1]
        for account in accounts
        if account in given.get("account", account).split(",")
    ]
    usual = _USUAL[kind] + ",Cluster,Account" * (has_all and kind == "users")
    tables.print_report(tables.report_columns(given.get("format", usual), FIELDS), rows, options)
    return 0
