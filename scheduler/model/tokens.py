"""Bearer tokens. Only their digests are stored."""

import hashlib
import secrets

TOKEN_PREFIX = "fq_"


def new_token() -> str:
    return TOKEN_PREFIX + secrets.token_urlsafe(32)


def digest_of(token: str) -> str:
    return hashlib.sha256(token.encode(errors="surrogateescape")).hexdigest()


def token_id(digest: str) -> str:
    """The public name by which a token is listed and revoked."""
    return digest[:12]
