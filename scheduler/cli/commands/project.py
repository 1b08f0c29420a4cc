"""`fairq project`."""

from typing import Annotated, Any

from typer import Option

from ...client.connection import Json
from .. import completion
from ..arguments import Text, Texts
from ..output import say
from ..settings import Clear, named, new_group, put, share_flags


def _shown(project: Json) -> Json:
    shown = project | {"spent": f"{project.get('spent', 0):.2f}"}
    if project["budget"] is None:
        shown["on_budget"] = None
    elif project.get("budget_period") == "month":
        shown["budget"] = f"{project['budget']}/month"
    return shown


_COLUMNS = "name weight max_cores budget members spent on_budget parent max_gpus max_running"
commands = new_group("project", "Teams that share as one.", _COLUMNS, _shown)

Project = Annotated[str, named("project")]


@commands.add(share_flags, name="set")
def set_project(
    name: Project,
    parent: Annotated[
        Text, Option(help="The project that it is in.", autocompletion=completion.projects)
    ] = None,
    member: Annotated[Texts, Option(help="Repeat it; replaces the members.")] = None,
    add_member: Annotated[Texts, Option(help="May repeat.")] = None,
    remove_member: Annotated[Texts, Option(help="May repeat.")] = None,
    budget: Annotated[float | None, Option(help="The most that its jobs may cost.")] = None,
    budget_period: Annotated[Text, Option(help="all, for all time; or month.")] = None,
    on_budget: Annotated[Text, Option(help="cancel its batches, or hold their jobs.")] = None,
    clear: Clear = None,
    **flags: Any,
) -> None:
    """Create a project, or change one.

    For example: fairq project set lab --add-member ann
    """
    flags |= {"members": member, "add_members": add_member, "remove_members": remove_member}
    flags |= {"budget": budget, "budget_period": budget_period, "on_budget": on_budget}
    if gone := put("project", name, clear, parent=parent, **flags).get("removed_members"):
        say(f"no longer in {name}: {', '.join(gone)}")
