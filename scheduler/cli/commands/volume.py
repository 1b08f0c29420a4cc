"""`fairq volume`."""

from typing import Annotated

from typer import Option, Typer

from ..arguments import given
from ..output import AsJson
from ..settings import Clear, Name, Projects, Users, add_list_and_delete, put_settings

commands = Typer(name="volume", help="Directories that jobs may mount.", no_args_is_help=True)


@commands.command("set")
def set_volume(
    name: Name,
    path: Annotated[str | None, Option(help="The directory, on the workers' machines.")] = None,
    mount: Annotated[str | None, Option(help="Where jobs see it; else at its path.")] = None,
    read_only: Annotated[bool | None, Option("--read-only/--writable", show_default=False)] = None,
    user: Users = None,
    project: Projects = None,
    clear: Clear = None,
    as_json: AsJson = False,
) -> None:
    """Create a volume, or change one. It is read-only, and only for admins, unless you say."""
    patch = given(path=path, mount=mount, read_only=read_only, users=user, projects=project)
    put_settings("volume", name, patch, clear, as_json)


add_list_and_delete(commands, "volume", "name path mount read_only users projects")
