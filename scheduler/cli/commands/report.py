"""`fairq report`."""

from pathlib import Path
from typing import Annotated

from typer import Option

from ...model import FairqError
from ...model.views import Figures
from .. import report_page
from ..arguments import Commands, PoolName, ProjectName, UserName
from ..output import print_csv, print_json, print_table, say, wants_json
from ..patience import connect
from ..report_page import HEADINGS, cells, label

commands = Commands()


@commands.add()
def report(
    month: Annotated[str, Option(help="Such as 2027-01, this or last (UTC).")] = "this",
    project: ProjectName = None,
    user: UserName = None,
    pool: PoolName = None,
    as_csv: Annotated[bool, Option("--csv", help="Print CSV.")] = False,
    html: Annotated[
        Path | None, Option(metavar="FILE", help="Write a page with charts there.")
    ] = None,
) -> None:
    """Show a month's use, waits and efficiency, for each person and project.

    For example: fairq report --month last --project lab --html report.html
    """
    if as_csv + bool(html) + wants_json() > 1:
        raise FairqError("give only one of --csv, --html and --json")
    found = connect().get("/report", month=month, project=project, user=user, pool=pool)
    if wants_json():
        print_json(found)
    elif as_csv:
        names = ("project", "user", *Figures.__struct_fields__)
        rows = (*found["projects"], *found["people"], found["total"])
        print_csv(("month", *names), ((found["month"], *map(row.get, names)) for row in rows))
    elif html:
        chosen = {"project": project, "user": user, "pool": pool}
        about = ", ".join(f"{kind} {name}" for kind, name in chosen.items() if name)
        html.write_text(report_page.page(found, about), encoding="utf-8")
        say(f"wrote {html}")
    elif not found["people"]:
        say(f"nothing ran in {found['month']}")
    else:
        headings = [heading.upper() for heading in HEADINGS]
        tree = [("  " * row["depth"] + label(row), *cells(row)) for row in found["projects"]]
        total = (f"all of {found['month']}", *cells(found["total"]))
        print_table(("PROJECT/USER", *headings), [*tree, total])
        if len(found["people"]) < sum(bool(row["user"]) for row in found["projects"]):
            print()
            print_table(("USER", *headings), [(label(r), *cells(r)) for r in found["people"]])
