"""Bearer tokens. Only their digests are stored."""

import hashlib
import secrets

TOKEN_PREFIX = "fq_"
JOB_PREFIX = "job-"
# Of one that sign-on has made for the dashboard, and that no one holds.
SESSION_ROLE = "session"


def new_token() -> str:
    return TOKEN_PREFIX + secrets.token_urlsafe(32)


def digest_of(token: str) -> str:
    return hashlib.sha256(token.encode(errors="surrogateescape")).hexdigest()


def token_id(digest: str) -> str:
    """The public name by which a token is listed and revoked."""
    return digest[:12]


def job_subject(job: int, attempt: int, user: str) -> str:
    """What a job's token says. With the name, since a restored backup gives ids out again."""
    return f"{JOB_PREFIX}{job}-{attempt}-{user.encode().hex()}"
