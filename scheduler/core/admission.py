"""Who and what may come in. Every way in asks `admit`: a submission, a firing, added jobs, an
update, a release and a requeue. `user_for` says which user a person who signs on is."""

from collections.abc import Iterable

from ..model import Problem, invalid
from ..model.errors import DISK_IS_FULL
from ..model.limits import LIMITS
from ..model.records import Traits
from ..model.requests import SignOn
from .accounting import budgets
from .shares import Project, User
from .state import Cluster, gate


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
    _check_project(cluster, user, team)
    for pool, traits in kinds:
        if pool not in cluster.pools:
            raise invalid("pool", f"there is no pool {pool}")
        if lacking := gate.lacking_right(user, team, cluster.pools[pool]):
            raise Problem(403, "forbidden", f"pool: {lacking.removeprefix('pool ')}")
        check_grants(cluster, user, team, traits)
    if new_jobs:
        queued = user.unfinished + new_jobs
        LIMITS.check("queued_jobs_per_user", queued, "jobs: a user's unfinished jobs")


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


def user_for(cluster: Cluster, person: SignOn) -> str:
    """A name counts only the first time: at many providers, people can change theirs."""
    for user in cluster.users.values():
        if user.settings.subject == person.subject:
            return user.name
    remedy = f"an admin can run: fairq user set {person.name} --subject '{person.subject}'"
    if (same_name := cluster.users.get(person.name)) is None:
        if not person.may_join:
            raise Problem(403, "forbidden", f"there is no user {person.name}; {remedy}")
    elif same_name.settings.admin:
        raise Problem(403, "forbidden", f"{person.name} is an admin here. If that is you, {remedy}")
    elif _issuer(same_name.settings.subject or "") == _issuer(person.subject):
        taken = f"someone else has signed on as {person.name}"
        raise Problem(403, "forbidden", f"{taken}. If the name is yours, {remedy}")
    return person.name


def _issuer(subject: str) -> str:
    return subject.partition("#")[0]
