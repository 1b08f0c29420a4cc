"""`fairq volume`."""

from typing import Annotated

from typer import Option

from ..arguments import Text
from ..settings import Clear, Name, Projects, Users, new_group, put

_COLUMNS = "name path mount read_only users projects"
commands = new_group("volume", "Directories that jobs may mount.", _COLUMNS)


@commands.add(name="set")
def set_volume(
    name: Name,
    path: Annotated[Text, Option(help="The directory, on the workers' machines.")] = None,
    mount: Annotated[Text, Option(help="Where jobs see it; else at its path.")] = None,
    read_only: Annotated[
        bool | None, Option("--read-only/--writable", help="How jobs see it.")
    ] = None,
    user: Users = None,
    project: Projects = None,
    clear: Clear = None,
) -> None:
    """Create a volume, or change one. It is read-only, and only for admins, unless you say.

    For example: fairq volume set genomes --path /data/genomes --mount /genomes --project lab
    """
    settings = {"path": path, "mount": mount, "read_only": read_only}
    put("volume", name, clear, users=user, projects=project, **settings)
