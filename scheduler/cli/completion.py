"""Shell completion of what the server knows. It offers only what the caller may see."""

from collections.abc import Callable

from ..client.connection import Connection
from ..client.login import current_login
from ..model import FairqError
from .output import plain


def _from_list(
    what: str, value: str, note: str, **query: object
) -> Callable[[str], list[tuple[str, str]]]:
    def complete(incomplete: str) -> list[tuple[str, str]]:
        try:
            items = Connection(current_login(), patience=0).get(f"/{what}", **query)[what]
        except FairqError:  # A prompt is no place for an error: offer nothing.
            return []
        offers = ((str(item[value]), plain(item.get(note) or "")) for item in items)
        return [offer for offer in offers if offer[0].startswith(incomplete)]

    return complete


batches = _from_list("batches", "id", "name", all_users=True, fields="id,name")
requests = _from_list("requests", "id", "name", fields="id,name")
pools = _from_list("pools", "name", "")
projects = _from_list("projects", "name", "")
users = _from_list("users", "name", "")
volumes = _from_list("volumes", "name", "")
secrets = _from_list("secrets", "name", "")
qos = _from_list("qos", "name", "")
reservations = _from_list("reservations", "name", "state")
instances = _from_list("instances", "name", "state")
