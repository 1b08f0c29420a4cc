"""sacctmgr, for looking only: accounts are projects, which `fairq project` changes."""

from typing import NamedTuple

from .. import tables
from ..controller import Controller
from ..jobs import own_login
from ..options import Table
from ..talking import CLUSTER, Refusal

OPTIONS = Table(
    "s:associations h:help i:immediate n:noheader p:parsable P:parsable2 Q:quiet r:readonly"
)
_USUAL = {
    "users": "User,DefAcct,Admin",
    "associations": "Cluster,Account,User,Partition,Share,QOS",
    "accounts": "Account,Descr,Org",
    "clusters": "Cluster",
    "qos": "Name,Priority",
}
_UNLIMITED = """Partition Priority GrpJobs GrpTRES GrpSubmit GrpWall GrpTRESMins MaxJobs MaxTRES
    MaxTRESPerNode MaxTRESPU MaxJobsPU MaxSubmit MaxSubmitPU MaxWall MaxTRESMins DefaultQOS"""


class Association(NamedTuple):
    user: str
    account: str
    default_account: str
    is_admin: bool


FIELDS: list[tuple[str, int, tables.Getter]] = [
    ("Account", 10, lambda row: row.account),
    ("Admin", 9, lambda row: "Administrator" if row.is_admin else "None"),
    ("Cluster", 10, lambda row: CLUSTER),
    ("Def Acct", 10, lambda row: row.default_account),
    ("DefaultAccount", 10, lambda row: row.default_account),
    ("Descr", 20, lambda row: row.account),
    ("Name", 10, lambda row: "normal"),
    ("Org", 20, lambda row: row.account),
    ("QOS", 20, lambda row: "normal"),
    ("Share", 9, lambda row: 1),
    ("User", 10, lambda row: row.user),
    *((name, 10, lambda row: "") for name in _UNLIMITED.split()),
]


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
            key = (
                name.lower().rstrip("s")
                if has_value and name.lower() != "name"
                else kind.rstrip("s")
            )
            given[key] = value if has_value else word
    me = (server := Controller()).get("/me")
    accounts = (
        [each["name"] for each in server.get("/projects")["projects"]]
        if me["admin"]
        else ["default", *me["projects"]]
    )
    accounts = [*dict.fromkeys(accounts)] if has_all else [me["default_project"]]
    users = {own_login(), me["name"]}.intersection(given.get("user", own_login()).split(","))
    rows = [
        Association(user, account, me["default_project"], me["admin"])
        for user in sorted(users)[:1]
        for account in accounts
        if account in given.get("account", account).split(",")
    ]
    usual = _USUAL[kind] + ",Cluster,Account" * (has_all and kind == "users")
    tables.print_report(tables.report_columns(given.get("format", usual), FIELDS), rows, options)
    return 0
