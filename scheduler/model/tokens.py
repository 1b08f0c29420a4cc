"""Bearer tokens. Only their digests are stored.

A token may end with the fingerprint of the servers' own certificate. That is for its holder to know
the server by, and is no part of the secret.
"""

import re

TOKEN_PREFIX = "fq_"
JOB_PREFIX = "job-"
# Of one that sign-on has made for the dashboard, and that no one holds.
SESSION_ROLE = "session"
# How the name of the servers' own authority begins, and where a server gives its certificate.
AUTHORITY, CERTIFICATE_PATH = "fairq authority", "/certificate"
_FINGERPRINT = re.compile(r"\.cert-([0-9a-f]{64})$")


def new_token() -> str:
    import secrets  # Clients need neither this nor hashlib, which are slow to import.

    return TOKEN_PREFIX + secrets.token_urlsafe(32)


def with_fingerprint(token: str, fingerprint: str) -> str:
    return f"{without_fingerprint(token)}.cert-{fingerprint}" if fingerprint else token


def without_fingerprint(token: str) -> str:
    return _FINGERPRINT.sub("", token)


def fingerprint_in(token: str) -> str:
    return found[1] if (found := _FINGERPRINT.search(token)) else ""


def digest_of(token: str) -> str:
    import hashlib

    return hashlib.sha256(without_fingerprint(token).encode(errors="surrogateescape")).hexdigest()


def token_id(digest: str) -> str:
    """The public name by which a token is listed and revoked."""
    return digest[:12]


def job_subject(job: int, attempt: int, user: str) -> str:
    """What a job's token says. With the name, since a restored backup gives ids out again."""
    return f"{JOB_PREFIX}{job}-{attempt}-{user.encode().hex()}"


def job_of_subject(subject: str) -> int:
    """The key of the job, or 0 if this is the digest of another kind of token."""
    return int(subject.split("-")[1]) if subject.startswith(JOB_PREFIX) else 0
