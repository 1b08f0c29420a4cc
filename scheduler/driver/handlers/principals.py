"""The requests that change users, projects and tokens, signing on among them."""

import logging
from hashlib import sha256
from typing import Literal

from ...core.accounting import budgets
from ...core.admission import user_for
from ...core.shares import Project, User
from ...db import former_names
from ...db.search import Where
from ...model import Problem, format_time, invalid, not_found, requests
from ...model.errors import existing
from ...model.limits import LIMITS
from ...model.projects import check_parent
from ...model.requests import Answer
from ...model.settings import ProjectPatch, ProjectSettings, UserSettings, merge
from ...model.tokens import SESSION_ROLE, token_id
from ..turn import Turn
from . import common, schedules

log = logging.getLogger(__name__)


async def put_user(turn: Turn, user: str, change: requests.PutUser) -> Answer:
    known = turn.cluster.users.get(change.name)
    settings = merge(known.settings if known else UserSettings(), change.patch)
    if change.name == "admin" and not settings.admin:
        raise invalid("admin", "the user admin is always an admin")
    if settings.disabled and change.name in ("admin", user):
        raise invalid("disabled", "neither the user admin nor your own can be disabled")
    chosen = filter(None, [settings.default_project])
    common.check_known("default_project", "project", chosen, turn.cluster.projects)
    if settings.subject:
        for other in turn.cluster.users.values():
            if other is not known and other.settings.subject == settings.subject:
                raise invalid("subject", f"is that of {other.name} already")
    if known is None:
        await _take_name(turn, "user", change.name)
    turn.cluster.put_user(change.name, settings)
    if known is None:
        generation = await former_names.generation_of(turn.ledger.transaction, change.name)
        turn.cluster.users[change.name].generation = generation
    for name in _tombstones(change.name, settings.subject):
        await turn.ledger.write("delete_setting", kind="deleted_user", name=name)
    if not change.patch.get("disabled"):
        return await common.store(turn, "user", change.name, settings)
    which = {"user": change.name, "now": turn.cluster.now}
    [(made,)] = await turn.ledger.transaction.read("count_tokens_made_for_others", **which)
    return await common.store(turn, "user", change.name, settings, tokens_for_others=made)


def _tombstones(name: str, subject: str | None) -> list[str]:
    """A deleted user is remembered by name and by a digest of their subject. The digest begins
    with `#`, as no name does."""
    return [name, *([f"#{sha256(subject.encode()).hexdigest()[:60]}"] if subject else [])]


async def put_project(turn: Turn, user: str, change: requests.PutProject) -> Answer:
    cluster, name, patch = turn.cluster, change.name, change.patch
    before = cluster.projects[name].settings if name in cluster.projects else ProjectSettings()
    asked = merge(ProjectPatch(), patch)
    fields = {field: value for field, value in patch.items() if field in before.__struct_fields__}
    settings, leaving = merge(before, fields), set(asked.remove_members)
    for field in ("members", "add_members", "remove_members"):
        common.check_known(field, "user", getattr(asked, field), cluster.users)
    if both := leaving.intersection(asked.add_members):
        raise invalid("remove_members", f"{min(both)} is also to be added")
    everyone = dict.fromkeys((*settings.members, *asked.add_members))
    settings.members = [member for member in everyone if member not in leaving]
    if name == "default" and (settings.members or leaving or settings.weight != 1):
        raise invalid("name", "everyone is in the project default, with their own weight")
    if settings.parent and settings.parent != before.parent:
        check_parent({n: p.settings for n, p in cluster.projects.items()}, name, settings.parent)
        moving, parent = cluster.projects.get(name), cluster.projects[settings.parent]
        if moving and (other := budgets.used_up_by_move(cluster, moving, parent)):
            cause = f"what {name} has spent would use up the budget of {other.name}"
            raise invalid("parent", f"{cause}, and cancel its batches: raise that budget first")
    if name not in cluster.projects:
        await _take_name(turn, "project", name)
    cluster.put_project(name, settings)
    budgets.review_holds(cluster)
    gone = sorted(set(before.members).difference(settings.members))
    return await common.store(turn, "project", name, settings, removed_members=gone)


async def _take_name(turn: Turn, kind: str, name: str) -> None:
    """The API has moved any history aside, unless the deletion came only after that."""
    if await former_names.has_history(turn.ledger.transaction, kind, name):
        raise Problem(409, "in_use", f"the {kind} {name} has only just been deleted: try again")
    await turn.ledger.write("delete_setting", kind=f"moving_{kind}", name=name)


async def amend_project(turn: Turn, user: str, change: requests.AmendProject) -> Answer:
    name, step, project = change.name, change.step, turn.cluster.projects.get(change.name)
    if step == "create" and not (project and project.settings.status == "deleted"):
        return await put_project(turn, user, requests.PutProject(name, {}))
    project = existing(project, f"project {name}")
    status, members = project.settings.status, project.settings.members
    allowed = {"close": "open closed", "reopen": "open closed", "delete": "closed deleted"}
    if status not in allowed.get(step, "open").split():
        raise Problem(403, "forbidden", f"the project {name} is {status}")
    if step == "close" and any(not line.batch.deleted for line in turn.cluster.lines_of(project)):
        raise Problem(403, "forbidden", f"the project {name} has running batches")
    if step == "add" and change.user not in turn.cluster.users:
        raise Problem(403, "forbidden", f"the user {change.user} does not exist")
    if (step, name) == ("remove", "default"):
        raise Problem(403, "forbidden", "everyone may use the project default")
    others = [member for member in members if member != change.user]
    patches: dict[str, dict[str, object]] = {
        "close": {"status": "closed"},
        "reopen": {"status": "open"},
        "delete": {"status": "deleted"},
        "add": {} if name == "default" else {"members": [*others, change.user]},
        "remove": {"members": others},
        "limit": {"budget": change.budget},
    }
    return await put_project(turn, user, requests.PutProject(name, patches[step]))


async def delete_user(turn: Turn, user: str, change: requests.DeleteUser) -> Answer:
    return await _delete_principal(turn, "user", change.name)


async def delete_project(turn: Turn, user: str, change: requests.DeleteProject) -> Answer:
    return await _delete_principal(turn, "project", change.name)


async def _delete_principal(turn: Turn, kind: Literal["user", "project"], name: str) -> Answer:
    cluster = turn.cluster
    known = cluster.users if kind == "user" else cluster.projects
    principal = existing(known.get(name), f"{kind} {name}")
    if (kind, name) in (("user", "admin"), ("project", "default")):
        raise Problem(409, "permanent", f"the {kind} {name} cannot be deleted")
    if any(cluster.lines_of(principal)):
        raise Problem(409, "in_use", f"{kind} {name} has unfinished jobs")
    if isinstance(principal, Project) and (use := _use_of(turn, principal)):
        raise Problem(409, "in_use", f"project {name} {use}")
    cluster.remove(principal)
    if isinstance(principal, User):
        await _forget_user(turn, name)
        for tombstone in _tombstones(name, principal.settings.subject):
            await turn.ledger.write(
                "put_setting", kind="deleted_user", name=tombstone, body=b"true"
            )
    granting: list[tuple[str, str, common.Granting]] = [
        *(("qos", *item) for item in cluster.qos.items()),
        *(("reservation", *item) for item in cluster.reservations.items()),
        *(("volume", *item) for item in cluster.volumes.items()),
        *(("pool", pool.name, pool.settings) for pool in cluster.pools.values()),
    ]
    for what, its_name, settings in granting:  # Whoever takes the name inherits nothing.
        if name in (granted := getattr(settings, f"{kind}s") or []):
            granted[:] = [other for other in granted if other != name]
            await common.store(turn, what, its_name, settings)
    for pool in (pool for pool in cluster.pools.values() if pool.calendar.reservations):
        cluster.take_calendar(pool)
    return await common.delete(turn, kind, name)


async def _forget_user(turn: Turn, name: str) -> None:
    """Delete what only a user has: the past of their jobs, secrets, schedules and memberships."""
    for kind in ("run_times", "peaks"):
        await turn.ledger.write("delete_setting", kind=kind, name=name)
    await turn.ledger.write("delete_secrets", user=name, name=None)
    own = Where().add("s.user_name = :user", user=name)
    for row in await own.read(turn.ledger.transaction, "find_schedules"):
        await schedules.delete_schedule(turn, name, requests.DeleteSchedule(name, row.name))
    for project in turn.cluster.projects.values():
        if name in (members := project.settings.members):
            members[:] = [other for other in members if other != name]
            await common.store(turn, "project", project.name, project.settings)


def _use_of(turn: Turn, project: Project) -> str | None:
    """Why the project cannot be deleted, as the end of a sentence about it."""
    for other in turn.cluster.projects.values():
        if other.parent is project:
            return f"has the project {other.name} in it"
    for user in turn.cluster.users.values():
        if user.settings.default_project == project.name:
            return f"is the default project of {user.name}"
    if project.parent and project.spent > 1e-9:
        return f"has costs that count for {project.parent.name}: to drop them, clear its parent"
    return None


async def add_token(turn: Turn, user: str, change: requests.AddToken) -> Answer:
    cluster, reader = turn.cluster, turn.ledger.transaction
    if change.owner not in (cluster.users if change.kind == "user" else cluster.pools):
        raise not_found(f"{change.kind} {change.owner}")
    maker = change.maker and await reader.read_one("token", digest=change.maker)
    if change.maker and not (maker and maker.revoked_at is None):
        raise Problem(401, "unauthenticated", "your token has just been revoked")
    if await reader.read("token_exists", digest=change.digest):
        raise Problem(409, "in_use", "that token has been made already")
    if user not in cluster.users or not cluster.users[user].settings.admin:
        held = await reader.read("tokens_of", kind=change.kind, owner=change.owner, now=cluster.now)
        LIMITS.check("tokens_per_user", len(held) + 1, "a user's tokens")
    await _store(turn, change, None)
    return Answer.of({"id": change.token_id, "expires_at": format_time(change.expires_at)}, 201)


async def _store(turn: Turn, token: requests.AddToken, role: str | None) -> None:
    fields = {
        n: getattr(token, n) for n in ("digest", "kind", "owner", "label", "expires_at", "maker")
    }
    await turn.ledger.write(
        "add_token", **fields, id=token.token_id, role=role, now=turn.cluster.now
    )


async def revoke_token(turn: Turn, user: str, change: requests.RevokeToken) -> Answer:
    if not await common.revoke(turn, change.kind, change.owner, change.token_id):
        raise not_found(f"token {change.token_id} of {change.kind} {change.owner}")
    if change.kind == "pool":  # Its workers are cut off.
        turn.revoked_tokens.add(change.token_id)
    reader, others = turn.ledger.transaction, 0
    which = {"kind": change.kind, "owner": change.owner, "id": change.token_id}
    digests = [digest for (digest,) in await reader.read("digests_of_token", **which)]
    while made := await reader.read("tokens_made_with", ids=digests):
        digests = [row.digest for row in made]
        others += await turn.ledger.write("revoke_by_digest", ids=digests, now=turn.cluster.now)
        turn.revoked_tokens.update(row.id for row in made if row.kind == "pool")
    return Answer.of({"id": change.token_id, "revoked": True, "others": others})


async def sign_on(turn: Turn, user: str, change: requests.SignOn) -> Answer:
    cluster, was_deleted = turn.cluster, False
    for tombstone in _tombstones(change.name, change.subject):
        which = {"kind": "deleted_user", "name": tombstone}
        was_deleted |= bool(await turn.ledger.transaction.read("setting_exists", **which))
    if (name := user_for(cluster, change, was_deleted)) not in cluster.users:
        await put_user(turn, user, requests.PutUser(name, {"subject": change.subject}))
    for project, belongs in change.projects.items():
        if project not in cluster.projects:
            log.warning("--oidc-project: there is no project %s", project)
        elif belongs != (name in cluster.projects[project].settings.members):
            patch = {"add_members" if belongs else "remove_members": [name]}
            await put_project(turn, user, requests.PutProject(project, patch))
    token = requests.AddToken("user", name, token_id(change.digest), change.digest)
    token.label, token.expires_at = "the dashboard, by sign-on", change.expires_at
    await _store(turn, token, SESSION_ROLE)
    return Answer.of({"user": name})
