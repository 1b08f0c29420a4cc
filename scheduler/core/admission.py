"""Which pools, volumes and secrets a job may have."""

from ..model import Problem, invalid
from ..model.records import BatchRecord, Traits
from .state import Cluster


def check_pool(cluster: Cluster, batch: BatchRecord, pool: str) -> None:
    settings = cluster.pools[pool].settings
    is_open = settings.users is None and settings.projects is None
    is_listed = batch.user in (settings.users or ()) or batch.project in (settings.projects or ())
    if not (is_open or is_listed or cluster.users[batch.user].settings.admin):
        whom = f"{batch.user}, or to the project {batch.project}"
        raise Problem(403, "forbidden", f"pool: {pool} is not open to {whom}")


def check(cluster: Cluster, batch: BatchRecord, traits: Traits) -> None:
    """At submission, and again at every start."""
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
        if not (
            owner.settings.admin or owner.name in volume.users or batch.project in volume.projects
        ):
            whom = f"{owner.name}, or to the project {batch.project}"
            raise Problem(403, "forbidden", f"volumes: {name} is not granted to {whom}")
