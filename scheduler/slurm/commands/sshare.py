"""sshare. Usage is the recent mean of cores held, in thousandths."""

from .. import tables
from ..controller import Controller
from ..jobs import own_login
from ..options import Table, listed
from ..shares import read_shares
from ..talking import CLUSTER

OPTIONS = Table(
    """A:accounts= a:all M:clusters= o:format= h:noheader n:noheader p:parsable P:parsable2 u:users=
    U:Users""",
    ignored="l:long m:partition",
)
USUAL = "Account,User,RawShares,NormShares,RawUsage,EffectvUsage,FairShare"
FIELDS: list[tuple[str, int, tables.Getter]] = [
    ("Account", -20, lambda row: row["project"]),
    ("Cluster", 10, lambda row: CLUSTER),
    ("User", 10, lambda row: row["user"]),
    ("RawShares", 10, lambda row: f"{row['weight']:g}"),
    ("RawUsage", 11, lambda row: round(row["recent_cores"] * 1000)),
    ("EffectvUsage", 13, lambda row: f"{row['part']:.6f}"),
    ("NormShares", 11, lambda row: f"{row['share']:.6f}"),
    ("NormUsage", 11, lambda row: f"{row['part']:.6f}"),
    ("FairShare", 10, lambda row: f"{row['factor']:.6f}"),
    ("LevelFS", 10, lambda row: f"{row['share'] / row['part']:.6f}" if row["part"] else "inf"),
]


def main(words: list[str]) -> int:
    options, _ = OPTIONS.parse(words)
    me = (server := Controller()).get("/me")
    rows = [*read_shares(server, me).values()]
    for row in rows:
        row["user"] = own_login() if row["user"] == me["name"] else row["user"]
    users = listed(options, "users") or ([] if "all" in options else [own_login()])
    for key, wanted in (("user", users), ("project", listed(options, "accounts"))):
        rows = [row for row in rows if row[key] in wanted or not wanted]
    tables.print_report(tables.report_columns(options.get("format", USUAL), FIELDS), rows, options)
    return 0
