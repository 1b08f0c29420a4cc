"""Why a line or a pool can start no job, however much room there is. The pass, private pools,
scaling, estimates and `fairq why` all ask here."""

from collections.abc import Container, Mapping
from typing import Literal, Protocol

from ...model.policy import QosSettings
from ...model.records import Freeze, Traits
from ...model.settings import PoolSettings
from ..shares import Account, Project, User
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


def bar_on(
    account: Account, pool: Pool, traits: Traits, qos: Mapping[str, QosSettings]
) -> Literal["forbidden", "budget"] | None:
    """What a line keeps as `barred`, since it changes only with the settings."""
    user, project = account.user, account.project
    if lacking_right(user, project, pool):
        return "forbidden"
    if traits.qos and lacking_qos(user, project, traits.qos, qos):
        return "forbidden"
    if traits.reservation and lacking_reservation(user, project, traits.reservation, pool):
        return "forbidden"
    return "budget" if held_by_budget(project) else None


def lacking_qos(
    user: User, project: Project, name: str, known: Mapping[str, QosSettings]
) -> str | None:
    if name not in known:
        return f"there is no QOS {name}"
    if is_open_to(user, project, known[name]):
        return None
    return f"QOS {name} is not open to {user.name}, or to the project {project.name}"


def lacking_reservation(user: User, project: Project, name: str, pool: Pool) -> str | None:
    if (reservation := pool.calendar.reservations.get(name)) is None:
        return f"pool {pool.name} has no reservation {name}, or it is over"
    if reservation.is_for(user, project):
        return None
    return f"reservation {name} is not for {user.name}, or for the project {project.name}"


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
    if pool is None or is_open_to(user, project, pool.settings):
        return None
    return f"pool {pool.name} is not open to {user.name}, or to the project {project.name}"


def is_open_to(user: User, project: Project, settings: PoolSettings | QosSettings) -> bool:
    users, projects = settings.users, settings.projects
    return (users, projects) == (None, None) or is_granted(
        user, project, users or (), projects or ()
    )


def is_granted(
    user: User, project: Project, users: Container[str], projects: Container[str]
) -> bool:
    """What a project is granted, so are the projects in it."""
    is_in_project = any(each.name in projects for each in project.lineage)
    return user.settings.admin or user.name in users or is_in_project
