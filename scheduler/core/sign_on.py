"""Which user a person is, for whom the identity provider has vouched."""

from ..model import Problem
from ..model.requests import SignOn
from .state import Cluster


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
