"""`fairq project`."""

from typing import Annotated

from typer import Argument, Option, Typer

from .. import completion
from ..arguments import given
from ..output import AsJson
from ..settings import Clear, MaxCores, Weight, add_list_and_delete, put_settings

commands = Typer(name="project", help="Teams that share as one.", no_args_is_help=True)

Project = Annotated[str, Argument(autocompletion=completion.projects, show_default=False)]


@commands.command("set")
def set_project(
    name: Project,
    member: Annotated[list[str] | None, Option(help="Repeat it; replaces the members.")] = None,
    budget: Annotated[float | None, Option(help="The most that its jobs may cost.")] = None,
    weight: Weight = None,
    max_cores: MaxCores = None,
    clear: Clear = None,
    as_json: AsJson = False,
) -> None:
    """Create a project, or change one."""
    put_settings(
        "project",
        name,
        given(members=member, budget=budget, weight=weight, max_cores=max_cores),
        clear,
        as_json,
    )


add_list_and_delete(commands, "project", "name weight max_cores budget members")
