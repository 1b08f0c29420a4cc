"""The requests that make and revoke tokens, signing on among them."""

import logging

from ...core.sign_on import user_for
from ...model import Problem, format_time, not_found, requests
from ...model.limits import LIMITS
from ...model.requests import Answer
from ...model.tokens import SESSION_ROLE, token_id
from ..turn import Turn
from . import common, principals

log = logging.getLogger(__name__)


async def add_token(turn: Turn, user: str, change: requests.AddToken) -> Answer:
    cluster, reader = turn.cluster, turn.ledger.transaction
    if change.owner not in (cluster.users if change.kind == "user" else cluster.pools):
        raise not_found(f"{change.kind} {change.owner}")
    if await reader.read("token_exists", digest=change.digest):
        raise Problem(409, "in_use", "that token has been made already")
    if user not in cluster.users or not cluster.users[user].settings.admin:
        held = await reader.read("tokens_of", kind=change.kind, owner=change.owner, now=cluster.now)
        LIMITS.check("tokens_per_user", len(held) + 1, "a user's tokens")
    await _store(turn, change, None)
    return Answer.of({"id": change.token_id, "expires_at": format_time(change.expires_at)}, 201)


async def _store(turn: Turn, token: requests.AddToken, role: str | None) -> None:
    fields = {n: getattr(token, n) for n in ("digest", "kind", "owner", "label", "expires_at")}
    await turn.ledger.write(
        "add_token", **fields, id=token.token_id, role=role, now=turn.cluster.now
    )


async def revoke_token(turn: Turn, user: str, change: requests.RevokeToken) -> Answer:
    if not await common.revoke(turn, change.kind, change.owner, change.token_id):
        raise not_found(f"token {change.token_id} of {change.kind} {change.owner}")
    if change.kind == "pool":  # Its workers are cut off.
        turn.revoked_tokens.add(change.token_id)
    return Answer.of({"id": change.token_id, "revoked": True})


async def sign_on(turn: Turn, user: str, change: requests.SignOn) -> Answer:
    cluster, name = turn.cluster, user_for(turn.cluster, change)
    if name not in cluster.users or cluster.users[name].settings.subject != change.subject:
        await principals.put_user(turn, user, requests.PutUser(name, {"subject": change.subject}))
    for project, belongs in change.projects.items():
        if project not in cluster.projects:
            log.warning("--oidc-project: there is no project %s", project)
        elif belongs != (name in cluster.projects[project].settings.members):
            patch = {"add_members" if belongs else "remove_members": [name]}
            await principals.put_project(turn, user, requests.PutProject(project, patch))
    token = requests.AddToken("user", name, token_id(change.digest), change.digest)
    token.label, token.expires_at = "the dashboard, by sign-on", change.expires_at
    await _store(turn, token, SESSION_ROLE)
    return Answer.of({"user": name})
