"""The identity provider. Authlib speaks OpenID Connect's code flow, and checks the tokens."""

import logging
import re
import unicodedata
from dataclasses import dataclass, field
from hashlib import sha256
from typing import Any, NamedTuple
from urllib.parse import urlsplit

from ...model import DAY_MS, FairqError, Problem
from ...runtime.fairness import Threads
from ...runtime.proxies import is_loopback

log = logging.getLogger(__name__)

TIMEOUT_SECONDS = 10
# How far the provider's clock may be from ours.
LEEWAY_SECONDS = 30
_NAMES = ("preferred_username", "email", "upn", "unique_name", "sub")
_TOO_MANY_GROUPS = (
    "you are in too many groups for the provider to list them. Its admin can have it send only "
    "the groups that are assigned to this application"
)

_threads = Threads("sign-on", each=8, total=8)


@dataclass
class SignOnSettings:
    """`projects` are pairs of a group and a project."""

    issuer: str
    client_id: str
    client_secret: str | None = None
    scopes: str = "openid profile email"
    name_claim: str | None = None
    groups_claim: str = "groups"
    groups: list[str] = field(default_factory=list)
    projects: list[tuple[str, str]] = field(default_factory=list)
    token_life: int = 30 * DAY_MS


class Person(NamedTuple):
    name: str
    subject: str
    may_join: bool
    projects: dict[str, bool]


class SignOnProvider:
    def __init__(self, settings: SignOnSettings) -> None:
        self.settings, issuer = settings, urlsplit(settings.issuer)
        if issuer.scheme != "https" and not (
            issuer.scheme == "http" and is_loopback(issuer.hostname)
        ):
            raise FairqError("--oidc-issuer: must be an https URL")
        try:
            from authlib.integrations import base_client as base
            from authlib.integrations.requests_client import OAuth2Session
        except ModuleNotFoundError:
            raise FairqError("--oidc-issuer needs fairq's extra `sso`") from None
        bases = (base.OAuth2Mixin, base.OpenIDMixin, base.BaseApp)
        self._client = type("Client", bases, {"client_cls": OAuth2Session})(
            None,
            client_id=settings.client_id,
            client_secret=settings.client_secret,
            server_metadata_url=f"{settings.issuer.rstrip('/')}/.well-known/openid-configuration",
            issuer=settings.issuer,
            client_kwargs={
                "scope": settings.scopes,
                "code_challenge_method": "S256",
                "default_timeout": TIMEOUT_SECONDS,
            },
        )

    async def begin(self, redirect_uri: str) -> dict[str, str]:
        """The provider's `url`, and the `state`, `nonce` and `code_verifier` to remember."""
        begun: dict[str, str] = await self._ask(self._client.create_authorization_url, redirect_uri)
        return begun

    async def finish(self, code: str, redirect_uri: str, begun: dict[str, str]) -> Person:
        return self._person(await self._ask(self._claims, code, redirect_uri, begun))

    async def _ask(self, call: Any, *arguments: object) -> Any:
        from authlib.common.errors import AuthlibBaseError

        try:
            return await _threads.do(call, *arguments)
        except AuthlibBaseError as error:
            log.warning("a sign-on was refused: %s", error)
            raise Problem(401, "unauthenticated", f"the sign-on is not valid: {error}") from None
        except (OSError, ValueError) as error:
            log.warning("the identity provider failed: %s", error)
            raise Problem(502, "unavailable", "the identity provider gives no answer") from None

    def _claims(self, code: str, redirect_uri: str, begun: dict[str, str]) -> dict[str, Any]:
        client, verifier = self._client, begun["code_verifier"]
        token = client.fetch_access_token(redirect_uri, code=code, code_verifier=verifier)
        if not (claims := client.parse_id_token(token, begun["nonce"], leeway=LEEWAY_SECONDS)):
            raise Problem(401, "unauthenticated", "the provider gave no ID token")
        if "userinfo_endpoint" not in client.server_metadata:
            return dict(claims)
        # Some providers tell names and groups only there.
        try:
            return dict(client.userinfo(token=token | {"userinfo": claims}) | claims)
        except OSError as error:
            # AD FS refuses there the tokens that it has made for another resource.
            if getattr(getattr(error, "response", None), "status_code", 0) not in (401, 403):
                raise
            return dict(claims)

    def _person(self, claims: dict[str, Any]) -> Person:
        settings = self.settings
        told = _claim(claims, settings.groups_claim) or []
        groups = {*map(str, told if isinstance(told, list) else [told]), "*"}
        groups |= {group.removeprefix("/") for group in groups}  # Keycloak gives their paths.
        # Entra leaves the groups out, and says so, for someone who is in too many.
        is_overage = not told and (
            settings.groups_claim in claims.get("_claim_names", ()) or claims.get("hasgroups")
        )
        if settings.groups and groups.isdisjoint(settings.groups):
            cause = f"your claim `{settings.groups_claim}` has no group that may use this cluster"
            raise Problem(403, "forbidden", _TOO_MANY_GROUPS if is_overage else cause)
        projects = {} if is_overage else {project: False for _, project in settings.projects}
        projects |= {project: True for group, project in settings.projects if group in groups}
        subject = f"{settings.issuer}#{claims['sub']}"
        return Person(self._name(claims), subject, bool(settings.groups), projects)

    def _name(self, claims: dict[str, Any]) -> str:
        chosen = self.settings.name_claim
        for claim in [chosen] if chosen else _NAMES:
            if not (told := _claim(claims, claim)):
                continue
            if claim == "email" and str(claims.get("email_verified")).lower() == "false":
                raise Problem(403, "forbidden", "your mail address has not been verified")
            return _as_name(str(told))
        raise Problem(403, "forbidden", f"the provider did not tell your `{chosen}`")


def _claim(claims: Any, name: str) -> Any:
    """A name such as `realm_access.roles` is a path, unless a claim is called just that."""
    if name in claims:
        return claims[name]
    for part in name.split("."):
        claims = claims.get(part) if isinstance(claims, dict) else None
    return claims


def _as_name(told: str) -> str:
    """The nearest that a user can be called, with a digest where letters of it are lost."""
    plain = unicodedata.normalize("NFKD", told.rpartition("\\")[2])  # Without AD's domain.
    plain = "".join(letter for letter in plain if not unicodedata.combining(letter))
    name = re.sub(r"^[.@-]|[^A-Za-z0-9_.@-]+", "_", plain)
    if len(name) <= 64 and name and (plain.isascii() or "_" not in name):
        return name
    return f"{name.strip('_.@-')[:55] or 'user'}-{sha256(told.encode()).hexdigest()[:8]}"
