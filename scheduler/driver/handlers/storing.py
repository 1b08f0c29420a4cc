"""What the handlers of settings have in common."""

from collections.abc import Container, Iterable

import msgspec

from ...model import invalid
from ...model.requests import Answer
from ...model.views import settings_view
from ..turn import Turn


def check_known(field: str, kind: str, names: Iterable[str], known: Container[str]) -> None:
    for name in names:
        if name not in known:
            raise invalid(field, f"there is no {kind} {name}")


async def revoke(turn: Turn, kind: str, owner: str, token_id: str | None) -> int:
    turn.directory_changed = True
    now = turn.cluster.now
    return await turn.ledger.write("revoke_tokens", kind=kind, owner=owner, id=token_id, now=now)


async def store(
    turn: Turn, kind: str, name: str, settings: msgspec.Struct, **more: object
) -> Answer:
    turn.directory_changed = True
    await turn.ledger.write("put_setting", kind=kind, name=name, body=msgspec.json.encode(settings))
    return Answer.of(settings_view(name, settings) | more)


async def delete(turn: Turn, kind: str, name: str) -> Answer:
    await turn.ledger.write("delete_setting", kind=kind, name=name)
    await turn.ledger.write("delete_recent_usage", kind=kind, name=name)
    await revoke(turn, kind, name, None)
    return Answer.of({"name": name, "deleted": True})
