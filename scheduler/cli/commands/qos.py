"""`fairq qos`."""

from typing import Annotated, Any

from typer import Option

from ..arguments import Text
from ..settings import Clear, Projects, Users, named, new_group, put, time_flags

_COLUMNS = """name rank preemptible default_timeout max_timeout max_running max_cores max_gpus
    users projects"""
commands = new_group("qos", "Named sets of limits, each with a rank.", _COLUMNS)


@commands.add(time_flags, name="set")
def set_qos(
    name: Annotated[str, named("qos")],
    rank: Annotated[int | None, Option(help="Higher goes first; no QOS is 0.")] = None,
    preemptible: Annotated[
        bool | None, Option(help="Whether all its jobs are.", show_default=False)
    ] = None,
    max_running: Annotated[int | None, Option(help="The most jobs for each user.")] = None,
    max_cores: Annotated[Text, Option(help="The most cores for each user.")] = None,
    max_gpus: Annotated[int | None, Option(help="The most GPUs for each user.")] = None,
    user: Users = None,
    project: Projects = None,
    clear: Clear = None,
    **flags: Any,
) -> None:
    """Create a QOS, or change one. It is open to everyone, unless you name users or projects.

    For example: fairq qos set debug --rank 10 --max-timeout 30m --max-running 2
    """
    flags |= {"max_running": max_running, "max_cores": max_cores, "max_gpus": max_gpus}
    flags |= {"rank": rank, "preemptible": preemptible}
    put("qos", name, clear, users=user, projects=project, **flags)
