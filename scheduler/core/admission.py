"""Which project, pools, volumes and secrets a job may have."""

from collections.abc import Container

from ..model import Problem, invalid
from ..model.records import BatchRecord, Traits
from .state import Cluster


def check_project(cluster: Cluster, batch: BatchRecord) -> None:
    if batch.project == "default" and cluster.users[batch.user].settings.require_project:
        theirs = [name for name, p in cluster.projects.items() if batch.user in p.settings.members]
        remedy = f"name one of {', '.join(theirs[:20])}" if theirs else "ask an admin for a project"
        raise Problem(403, "forbidden", f"project: {batch.user} may not use default: {remedy}")
    for project in cluster.projects[batch.project].lineage:
        if (status := project.settings.status) != "open":
            raise Problem(403, "forbidden", f"project: {project.name} is {status}")


def _is_granted(
    cluster: Cluster, batch: BatchRecord, users: Container[str], projects: Container[str]
) -> bool:
    """What a project is granted, so are the projects in it."""
    lineage, owner = cluster.projects[batch.project].lineage, cluster.users[batch.user]
    return owner.settings.admin or owner.name in users or any(p.name in projects for p in lineage)


def check_pool(cluster: Cluster, batch: BatchRecord, pool: str) -> None:
    settings = cluster.pools[pool].settings
    is_open = settings.users is None and settings.projects is None
    if not (is_open or _is_granted(cluster, batch, settings.users or (), settings.projects or ())):
        whom = f"{batch.user}, or to the project {batch.project}"
        raise Problem(403, "forbidden", f"pool: {pool} is not open to {whom}")


def check(cluster: Cluster, batch: BatchRecord, traits: Traits) -> None:
    """Refuse secrets and volumes that it may not have: at submission, and again at every start."""
    owner = cluster.users[batch.user]
    for name in traits.secrets:
        if name not in owner.sealed_secrets:
            raise invalid(
                "secrets", f"{owner.name} has no secret {name}: `fairq secret set` adds it"
            )
    for name in traits.volumes:
        volume = cluster.volumes.get(name)
        if volume is None:
            raise invalid("volumes", f"there is no volume {name}")
        if not _is_granted(cluster, batch, volume.users, volume.projects):
            whom = f"{owner.name}, or to the project {batch.project}"
            raise Problem(403, "forbidden", f"volumes: {name} is not granted to {whom}")
