"""Who holds a token, and which pools and QOS there are: read once, and again when the driver
says so."""

from collections.abc import Callable
from typing import Literal, NamedTuple

import msgspec

from ...db.database import Database
from ...db.records import read_settings
from ...model import STRIDE, now_ms
from ...model.policy import Qos, QosSettings
from ...model.requests import TokenKind
from ...model.resources import Resources
from ...model.settings import PoolSettings, ProjectSettings, UserSettings
from ...model.tokens import JOB_PREFIX, SESSION_ROLE, job_subject, token_id
from ...submission.requirements import PoolFacts


class Caller(NamedTuple):
    """A user, or for a worker's token its pool. An instance's own token has its name as its id."""

    kind: TokenKind | Literal["attempt", "instance"]
    name: str
    admin: bool
    token_id: str
    projects: frozenset[str] = frozenset()
    # The digests of a user's token, and of the dashboard's session that stands for it.
    digest: str = ""
    session: str | None = None
    default_project: str = "default"
    expires_at: int | None = None
    signed_on: bool = False
    disabled: bool = False

    @property
    def has_expired(self) -> bool:
        return self.expires_at is not None and self.expires_at <= now_ms()

    def sees(self, user: str, project: str) -> bool:
        """Whether what this user has in this project is visible."""
        return self.admin or user == self.name or project in self.projects


class _Known:
    def __init__(self, version: int) -> None:
        self.version = version
        self.callers: dict[str, Caller] = {}
        self.projects: dict[str, ProjectSettings] | None = None
        self.pools: dict[str, PoolFacts] | None = None
        self.qos: dict[str, QosSettings] | None = None


class Directory:
    def __init__(self, database: Database, version: Callable[[], int]) -> None:
        self._database = database
        self.version = version
        self._known = _Known(version())

    def _current(self) -> _Known:
        """Take it before reading: what is read during a change then lands in the old one."""
        if self._known.version != self.version():
            self._known = _Known(self.version())
        return self._known

    async def caller(self, digest: str, session: str | None = None) -> Caller | None:
        """The holder of the token that has this digest, unless that session was signed out."""
        if session:
            caller = await self.caller(digest)
            is_over = caller is None or await self._database.read("ended_session", digest=session)
            return None if caller is None or is_over else caller._replace(session=session)
        known = self._current()
        if digest.startswith(JOB_PREFIX):
            return await self._owner_of_job(known, digest)
        if digest not in known.callers:
            row = await self._database.read_one("token", digest=digest)
            if row is None or row.revoked_at is not None:
                return None
            settings = row.body if row.kind == "user" else b"{}"
            holder = await self._holder(known, row.kind, row.owner, settings, digest)
            signed_on = row.role == SESSION_ROLE
            known.callers[digest] = holder._replace(expires_at=row.expires_at, signed_on=signed_on)
        found = known.callers[digest]
        return None if found.has_expired or found.disabled else found

    async def disabled_holder(self, digest: str) -> str | None:
        """The name of the token's user, if that is why `caller` has refused it."""
        row = await self._database.read_one("token", digest=digest)
        if row is None or row.revoked_at is not None or row.kind != "user":
            return None
        return row.owner if msgspec.json.decode(row.body, type=UserSettings).disabled else None

    async def user(self, name: str) -> Caller | None:
        known = self._current()
        row = await self._database.read_one("settings_of", kind="user", name=name)
        return await self._holder(known, "user", name, row.body, "") if row else None

    async def _holder(
        self, known: _Known, kind: TokenKind, name: str, settings: bytes, digest: str
    ) -> Caller:
        user = msgspec.json.decode(settings, type=UserSettings)
        if known.projects is None:
            known.projects = await read_settings(self._database, "project", ProjectSettings)
        teams = frozenset(team for team, p in known.projects.items() if name in p.members)
        caller = Caller(kind, name, user.admin, token_id(digest), teams, digest)
        return caller._replace(
            default_project=user.default_project or "default", disabled=user.disabled
        )

    async def _owner_of_job(self, known: _Known, subject: str) -> Caller | None:
        """While the attempt runs, and never as an admin."""
        job, attempt = map(int, subject.split("-")[1:3])
        ids = {"batch": job // STRIDE, "job": job, "attempt": attempt}
        row = await self._database.read_one("owner_of_attempt", **ids)
        if row is None or subject != job_subject(job, attempt, row.user_name):
            return None
        owner = await self._holder(known, "user", row.user_name, row.body, subject)
        joined = {row.project} - {"default"} if owner.admin else set()  # An admin needed not to.
        return (
            None
            if owner.disabled
            else owner._replace(admin=False, projects=owner.projects | joined)
        )

    async def qos(self, name: str | None) -> Qos | None:
        """Refuses a name that no QOS has."""
        known = self._current()
        if name and known.qos is None:
            known.qos = await read_settings(self._database, "qos", QosSettings)
        return Qos.among(known.qos or {}, name)

    async def pools(self) -> dict[str, PoolFacts]:
        known = self._current()
        if known.pools is None:
            sizes = await self._database.read("instance_sizes")
            settings = await read_settings(self._database, "pool", PoolSettings)
            known.pools = {name: PoolFacts(pool, []) for name, pool in settings.items()}
            for name, facts in known.pools.items():
                facts.sizes.extend(Resources.of(*size) for pool, *size in sizes if pool == name)
                facts.sizes.extend(facts.settings.instance_sizes)
        return known.pools
