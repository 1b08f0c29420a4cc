"""Who and what may come in. Every way in asks `admit`: a submission, a firing, added jobs, an
update, a release and a requeue. `user_for` says which user a person who signs on is."""

import shlex
from collections.abc import Iterable

from msgspec.structs import replace

from ..model import Problem, invalid
from ..model.errors import DISK_IS_FULL
from ..model.limits import LIMITS
from ..model.policy import Qos
from ..model.records import Traits
from ..model.requests import SignOn
from .accounting import budgets
from .shares import Project, User
from .state import Cluster, Line, gate


def admit(
    cluster: Cluster, owner: str, project: str, kinds: Iterable[tuple[str, Traits]], new_jobs: int
) -> None:
    """Raises the refusal, if there is one. `kinds` are the pools and traits that the jobs will
    have, and `new_jobs` is how many more will be unfinished."""
    check_room(cluster)
    if owner not in cluster.users:
        raise invalid("jobs", f"the batch has the user {owner}, which has been deleted")
    if project not in cluster.projects:
        raise invalid("project", f"there is no project {project}")
    user, team = cluster.users[owner], cluster.projects[project]
    if user.settings.disabled:
        raise Problem(403, "forbidden", f"the user {owner} is disabled")
    _check_project(cluster, user, team)
    for pool, traits in kinds:
        if pool not in cluster.pools:
            raise invalid("pool", f"there is no pool {pool}")
        if lacking := gate.lacking_right(user, team, cluster.pools[pool]):
            raise Problem(403, "forbidden", f"pool: {lacking.removeprefix('pool ')}")
        check_grants(cluster, user, team, traits)
        if traits.qos or traits.reservation:
            _check_policy(cluster, user, team, pool, traits)
    if new_jobs:
        queued = user.unfinished + new_jobs
        LIMITS.check("queued_jobs_per_user", queued, "jobs: a user's unfinished jobs")


def _check_policy(
    cluster: Cluster, user: User, project: Project, pool: str, traits: Traits
) -> None:
    qos, name = Qos.among(cluster.qos, traits.qos), traits.reservation
    if qos and (lacking := gate.lacking_qos(user, project, qos.name, cluster.qos)):
        raise Problem(403, "forbidden", f"qos: {lacking.removeprefix('QOS ')}")
    if name and (lacking := gate.lacking_reservation(user, project, name, cluster.pools[pool])):
        if (settings := cluster.reservations.get(name)) is None:
            raise invalid("reservation", f"there is no reservation {name}")
        if settings.pool != pool:
            raise invalid("reservation", f"{name} is in pool {settings.pool}: give that pool too")
        if name not in cluster.pools[pool].calendar.reservations:
            raise invalid("reservation", f"{name} is over")
        raise Problem(403, "forbidden", f"reservation: {lacking.removeprefix('reservation ')}")


def check_room(cluster: Cluster) -> None:
    if cluster.is_short_of_space:
        raise Problem(507, "storage_full", DISK_IS_FULL)


def _check_project(cluster: Cluster, user: User, project: Project) -> None:
    if lacking := gate.lacking_right(user, project):
        raise Problem(403, "forbidden", f"project: {lacking}")
    if project.name == "default" and user.settings.require_project:
        theirs = [name for name, p in cluster.projects.items() if user.name in p.settings.members]
        remedy = f"name one of {', '.join(theirs[:20])}" if theirs else "ask an admin for a project"
        raise Problem(403, "forbidden", f"project: {user.name} may not use default: {remedy}")
    for each in project.lineage:
        if each.settings.status != "open":
            raise Problem(403, "forbidden", f"project: {each.name} is {each.settings.status}")
    if spent := budgets.refusal(cluster, project, cluster.now):
        raise Problem(403, "budget_spent", f"project: {spent}")


def check_grants(cluster: Cluster, user: User, project: Project, traits: Traits) -> None:
    """Refuse secrets and volumes that the jobs may not have. Each start asks this again."""
    for name in traits.secrets:
        if name not in user.sealed_secrets:
            raise invalid(
                "secrets", f"{user.name} has no secret {name}: `fairq secret set` adds it"
            )
    for name in traits.volumes:
        volume = cluster.volumes.get(name)
        if volume is None:
            raise invalid("volumes", f"there is no volume {name}")
        if not gate.is_granted(user, project, volume.users, volume.projects):
            whom = f"{user.name}, or to the project {project.name}"
            raise Problem(403, "forbidden", f"volumes: {name} is not granted to {whom}")


def check_job_token(
    cluster: Cluster, line: Line, project: str, kinds: Iterable[tuple[str, Traits]]
) -> None:
    """Refuse what a job of this line lacks, and its owner may have only as an admin."""
    owner, team = line.batch.user, cluster.projects[project]
    if not owner.settings.admin:
        return
    plain, refusal = User(owner.name, replace(owner.settings, admin=False)), "a job is no admin"
    for name, traits in kinds:
        if name != line.pool and not gate.is_open_to(plain, team, cluster.pools[name].settings):
            raise Problem(403, "forbidden", f"pool: {name} is not open to all, and {refusal}")
        is_other_qos = traits.qos != line.traits.qos and traits.qos in cluster.qos
        if is_other_qos and not gate.is_open_to(plain, team, cluster.qos[traits.qos]):
            raise Problem(403, "forbidden", f"qos: {traits.qos} is not open to all, and {refusal}")
        for name in set(traits.volumes).difference(line.traits.volumes) & cluster.volumes.keys():
            volume = cluster.volumes[name]
            if not gate.is_granted(plain, team, volume.users, volume.projects):
                raise Problem(403, "forbidden", f"volumes: {name} is not granted, and {refusal}")


def user_for(cluster: Cluster, person: SignOn, was_deleted: bool) -> str:
    """Only a subject says who someone is: at many providers, people can choose their names. So a
    name serves only for a user who is new."""
    for user in cluster.users.values():
        if user.settings.subject == person.subject:
            if user.settings.disabled:
                raise Problem(403, "forbidden", f"the user {user.name} is disabled")
            return user.name
    name = person.name
    remedy = f"an admin can run: fairq user set {name} --subject {shlex.quote(person.subject)}"
    if name in cluster.users:
        cause = f"there is a user {name}, who is not tied to this sign-on. If that is you"
        raise Problem(403, "forbidden", f"{cause}, {remedy}")
    if was_deleted:
        raise Problem(403, "forbidden", f"the user {name} has been deleted; {remedy}")
    if not person.may_join:
        raise Problem(403, "forbidden", f"there is no user {name}; {remedy}")
    return name
