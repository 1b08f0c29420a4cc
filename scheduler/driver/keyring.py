"""All that is done with the servers' secret key, which is never in the database."""

import hmac

from ..core import admission
from ..core.shares import Project, User
from ..core.state import Attempt, Cluster, Line
from ..model import AttemptId, FairqError, Problem
from ..model.messages import Grants, Mount, Peers, Start
from ..model.records import Traits
from ..model.tokens import job_subject, with_fingerprint
from .seals import Seals


class Keyring:
    def __init__(self, key: bytes) -> None:
        self._key = key
        self.seals = Seals(bytes.fromhex(self.sign("secrets")))
        # These are empty unless the servers use their own authority: see server/certificates.py.
        self.certificate, self.fingerprint = b"", ""

    def sign(self, text: str) -> str:
        """Callers begin the text with a word for its purpose, so that no signature serves two."""
        return hmac.new(self._key, text.encode(errors="surrogateescape"), "sha256").hexdigest()

    def seal(self, user: str, name: str, value: str) -> bytes:
        """A secret is bound to its owner and name, so that a row that is moved does not open."""
        return self.seals.seal(value.encode(), f"{user} {name}")

    def _open(self, user: User, name: str) -> str:
        try:
            return self.seals.open(user.sealed_secrets[name], f"{user.name} {name}").decode()
        except Problem:
            raise FairqError(
                f"the secret {name} was stored under another key: set it again"
            ) from None

    def attempt_of(self, token: str) -> AttemptId | None:
        job, _, attempt = self.subject("attempt", token).partition(".")
        return (int(job), int(attempt)) if job else None

    def token(self, use: str, subject: str) -> str:
        return f"{subject}.{self.sign(f'{use} {subject}')}"

    def for_holder(self, token: str) -> str:
        """The token as it is handed out, with what its holder needs to know the server by."""
        return with_fingerprint(token, self.fingerprint)

    def subject(self, use: str, token: str) -> str:
        """The token's subject, which is empty unless we signed it for that use."""
        subject = token.rpartition(".")[0]
        genuine = token.isascii() and hmac.compare_digest(token, self.token(use, subject))
        return subject if genuine else ""

    def grants_of(self, cluster: Cluster, user: User, project: Project, traits: Traits) -> Grants:
        """The secrets and volumes of this user's jobs that have these traits."""
        try:
            admission.check_grants(cluster, user, project, traits)
            secrets = {name: self._open(user, name) for name in traits.secrets}
        except FairqError as error:
            return Grants(refusal=str(error))
        volumes = [cluster.volumes[name] for name in traits.volumes]
        mounts = [Mount(v.path, v.mount or v.path, v.read_only) for v in volumes]
        return Grants(secrets, mounts, owner=f"{user.name}~{user.generation}")

    def grants(
        self, cluster: Cluster, line: Line, start: Start, placed: Attempt | None = None
    ) -> Grants:
        """A job that is leased is not yet `placed`."""
        user = line.batch.user
        grants = self.grants_of(cluster, user, line.account.project, line.traits)
        grants.device = placed.device if placed else None
        if grants.refusal:
            return grants
        grants.files_token = self.for_holder(self.token("attempt", f"{start.job}.{start.attempt}"))
        if placed and (gang := placed.gang):
            grants.peers = Peers(placed.node, gang.hosts, gang.port, gang.names)
        if line.traits.api_access:
            subject = job_subject(start.job, start.attempt, user.name)
            grants.api_token = self.for_holder(self.token("job", subject))
        return grants
