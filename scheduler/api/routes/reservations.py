"""Reservations, and who holds what of a pool."""

from typing import Annotated, Any, Literal

from msgspec import Struct

from ...model import Json, Problem
from ...model.errors import existing
from ...model.policy import ReservationSettings
from ...model.requests import DeleteReservation, PutReservation
from ...model.settings import merge
from ...model.specs import Name
from ...model.views import Holding
from ...runtime.fairness import stepwise
from ..http import Call, Response, Routes
from .status import PoolQuery

routes = Routes()


class Reservation(ReservationSettings):
    """`on` are the instances that it keeps, or keeps a part of. It `lacks` the instances that it
    names and that are not there, or some of its amount."""

    name: str = ""
    state: Literal["Planned", "Active", "Ended"] = "Planned"
    on: list[str] = []
    lacks: list[str] = []


class Reservations(Struct):
    reservations: list[Reservation]


def _visible(call: Call) -> dict[str, Json]:
    view = call.services.driver.view
    pools = view.pools_open_to(call.caller.name)
    return {
        name: each for name, each in sorted(view.reservations().items()) if each["pool"] in pools
    }


@routes.add("GET", "/reservations", "user", gives=Reservations)
async def list_reservations(call: Call) -> Json:
    """Those of the pools that you may use, maintenance among them."""
    return {"reservations": list(_visible(call).values())}


@routes.add("GET", "/reservations/{name}", "user", gives=Reservation)
async def get_reservation(call: Call) -> Json:
    """Its settings, and the instances that it comes to."""
    return existing(_visible(call).get(call.name()), f"reservation {call.name()}")


@routes.add(
    "PUT", "/reservations/{name}", "admin", body=Annotated[Json, Reservation], gives=Reservation
)
async def put_reservation(call: Call, body: dict[str, Any]) -> Response:
    """Create or change it: a field left out stays, and null clears it."""
    merge(Reservation(), body)  # Refuse what is invalid in itself before recording it.
    patch = {n: v for n, v in body.items() if n in ReservationSettings.__struct_encode_fields__}
    return await call.ask(PutReservation(call.name(), patch))


@routes.add("DELETE", "/reservations/{name}", "admin", gives=Json)
async def delete_reservation(call: Call) -> Response:
    """End it, or call it off. Jobs that name it and have not started are cancelled."""
    return await call.ask(DeleteReservation(call.name()))


class _HoldingQuery(PoolQuery):
    instance: Name | None = None


class Holdings(Struct):
    holdings: list[Holding]


@routes.add("GET", "/holdings", "user")
async def list_holdings(call: Call, query: _HoldingQuery) -> Holdings:
    """Who holds how much of the pools that you may use, since when and about until when."""
    view = call.services.driver.view
    pools = view.pools_open_to(call.caller.name)
    if query.pool and query.pool not in pools:
        existing(view.pools().get(query.pool), f"pool {query.pool}")
        raise Problem(403, "forbidden", f"pool: {query.pool} is not open to {call.caller.name}")
    chosen = [query.pool] if query.pool else sorted(pools)
    return Holdings(await stepwise(view.holdings(chosen, query.instance)))
