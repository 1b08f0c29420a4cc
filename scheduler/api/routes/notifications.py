"""How a batch's notifications have fared."""

from typing import Literal

from msgspec import Struct

from ...db.records import batch_record
from ...model import format_time
from ...model.specs import Event, without_secrets
from ..http import Call, Routes

routes = Routes()


class Delivery(Struct):
    event: str
    state: Literal["due", "sent", "told with the end", "given up"]
    tries: int
    error: str | None
    next_try: str | None


class NoticeView(Struct):
    to: str
    on: tuple[Event, ...]
    messages: list[Delivery]


class Notices(Struct):
    notify: list[NoticeView]


@routes.add("GET", "/batches/{batch}/notifications", "user")
async def list_notifications(call: Call) -> Notices:
    """Its `notify`, without the services' URLs, and the messages that each has been owed."""
    database, batch_id = call.services.database, (await call.batch()).batch_id
    views = [
        NoticeView(without_secrets(notice.to), notice.events, [])
        for row in await database.read("bare_batches_by_id", ids=[batch_id])
        for notice in batch_record(row).notify
    ]
    if not views:
        return Notices([])
    for row in await database.read("notifications_about", about=str(batch_id)):
        delivery = Delivery(row.event, "due", row.tries, row.error, format_time(row.due))
        if row.due is None:
            delivery.state = (
                "given up" if row.error else "sent" if row.tries else "told with the end"
            )
        views[row.number].messages.append(delivery)
    return Notices(views)
