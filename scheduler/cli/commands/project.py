"""`fairq project`."""

from typing import Annotated

from typer import Argument, Option

from .. import completion
from ..arguments import Texts
from ..output import AsJson
from ..settings import Clear, MaxCores, MaxStorage, Weight, new_group, put

_COLUMNS = "name weight max_cores budget members"
commands = new_group("project", "Teams that share as one.", _COLUMNS)

Project = Annotated[str, Argument(autocompletion=completion.projects, show_default=False)]


@commands.command("set")
def set_project(
    name: Project,
    member: Annotated[Texts, Option(help="Repeat it; replaces the members.")] = None,
    budget: Annotated[float | None, Option(help="The most that its jobs may cost.")] = None,
    weight: Weight = None,
    max_cores: MaxCores = None,
    max_storage: MaxStorage = None,
    clear: Clear = None,
    as_json: AsJson = False,
) -> None:
    """Create a project, or change one."""
    settings = {"members": member, "budget": budget, "weight": weight, "max_cores": max_cores}
    put("project", name, clear, as_json, max_storage=max_storage, **settings)
