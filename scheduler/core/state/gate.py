"""Why a line or a pool can start no job, however much room there is. The pass, private pools,
scaling, estimates and `fairq why` all ask here."""

from collections.abc import Container
from typing import Literal, Protocol

from ...model.records import Freeze
from ..shares import Project, User
from .entities import Line
from .pool import Pool

LineStop = Literal["cancelled", "held", "delayed", "moving", "forbidden", "budget"]
PoolStop = Literal["disk", "frozen", "drained", "maintenance"]


class Switches(Protocol):
    """The part of the cluster that stops every pool."""

    freeze: Freeze
    is_short_of_space: bool


def of_line(line: Line) -> LineStop | None:
    """A line is in a ready queue only while this is None."""
    if line.cancel_cause:
        return "cancelled"
    if line.held:
        return "held"
    if line.batch.is_delayed:
        return "delayed"
    return "moving" if line.successor else line.barred


def of_pool(cluster: Switches, pool: Pool) -> PoolStop | None:
    """While this is not None, the pool starts no job and creates no instance."""
    if stop := of_every_pool(cluster):
        return stop
    if pool.settings.drained:
        return "drained"
    return "maintenance" if pool.is_in_maintenance else None


def of_every_pool(cluster: Switches) -> PoolStop | None:
    if cluster.is_short_of_space:
        return "disk"
    return "frozen" if cluster.freeze.frozen else None


def bar_on(user: User, project: Project, pool: Pool) -> Literal["forbidden", "budget"] | None:
    """What a line keeps as `barred`, since it changes only with the settings."""
    if lacking_right(user, project, pool):
        return "forbidden"
    return "budget" if held_by_budget(project) else None


def held_by_budget(project: Project) -> Project | None:
    """The project, or one above it, whose spent budget holds its jobs."""
    for each in project.lineage:
        if each.is_held:
            return each
    return None


def lacking_right(user: User, project: Project, pool: Pool | None = None) -> str | None:
    """Why the user may not run jobs in the project, or in the pool."""
    if user.settings.disabled:
        return f"{user.name} is disabled"
    if not (
        project.name == "default" or user.settings.admin or user.name in project.settings.members
    ):
        return f"{user.name} is not a member of {project.name}"
    if pool is None or is_open_to(user, project, pool):
        return None
    return f"pool {pool.name} is not open to {user.name}, or to the project {project.name}"


def is_open_to(user: User, project: Project, pool: Pool) -> bool:
    users, projects = pool.settings.users, pool.settings.projects
    return (users, projects) == (None, None) or is_granted(
        user, project, users or (), projects or ()
    )


def is_granted(
    user: User, project: Project, users: Container[str], projects: Container[str]
) -> bool:
    """What a project is granted, so are the projects in it."""
    is_in_project = any(each.name in projects for each in project.lineage)
    return user.settings.admin or user.name in users or is_in_project
