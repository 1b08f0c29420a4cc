"""The identity provider. Authlib speaks OpenID Connect's code flow, and checks the tokens."""

import logging
from dataclasses import dataclass, field
from typing import Any, NamedTuple
from urllib.parse import urlsplit

from ...model import DAY_MS, FairqError, Problem
from ...model.decoding import convert
from ...model.specs import Name
from ...runtime.fairness import Threads
from ...runtime.proxies import is_loopback

log = logging.getLogger(__name__)

TIMEOUT_SECONDS = 10
# How far the provider's clock may be from ours.
LEEWAY_SECONDS = 30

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
        return dict(client.userinfo(token=token | {"userinfo": claims}) | claims)

    def _person(self, claims: dict[str, Any]) -> Person:
        settings = self.settings
        told = claims.get(settings.groups_claim) or []
        groups = {*map(str, told if isinstance(told, list) else [told]), "*"}
        if settings.groups and groups.isdisjoint(settings.groups):
            cause = f"your claim `{settings.groups_claim}` has no group that may use this cluster"
            raise Problem(403, "forbidden", cause)
        projects = {project: False for _, project in settings.projects}
        projects |= {project: True for group, project in settings.projects if group in groups}
        subject = f"{settings.issuer}#{claims['sub']}"
        return Person(self._name(claims), subject, bool(settings.groups), projects)

    def _name(self, claims: dict[str, Any]) -> str:
        chosen = self.settings.name_claim
        for claim in [chosen] if chosen else ["preferred_username", "email", "sub"]:
            if not claims.get(claim):
                continue
            if claim == "email" and str(claims.get("email_verified")).lower() == "false":
                raise Problem(403, "forbidden", "your mail address has not been verified")
            return str(convert(claims[claim], Name, f"your claim `{claim}`"))
        raise Problem(403, "forbidden", f"the provider did not tell your `{chosen}`")
