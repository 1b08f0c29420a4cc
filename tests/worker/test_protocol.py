"""The wire changes only with the protocol's number, and a refusal works whatever that is."""

import aiohttp
import msgspec
import pytest

from fairq.model.specs import JobSpec

from ..released import protocol


def test_the_wire_is_as_its_number_was_recorded():
    assert protocol.schema() == protocol.RECORD.read_text().splitlines(), (
        "A message or JobSpec has changed. If a release speaks this PROTOCOL_VERSION, raise it. "
        "Then run `python -m tests.released.protocol`."
    )


def test_a_new_field_of_a_job_changes_the_record_and_a_new_name_does_not():
    class Renamed(JobSpec):
        pass

    class Grown(JobSpec):
        planted: bool = False

    usual, renamed, grown = (set(protocol.schema({"spec": s})) for s in (JobSpec, Renamed, Grown))
    assert (renamed, grown - usual) == (usual, {"spec.planted: Bool", "spec.planted = False"})


@pytest.mark.sqlite_only
async def test_a_refusal_needs_only_the_name_and_version_from_a_hello(shared):
    headers = {"Authorization": f"Bearer {shared.worker_token()}"}

    async def answer_to(hello):
        async with (
            aiohttp.ClientSession(headers=headers) as session,
            session.ws_connect(f"{shared.url}/api/v1/worker/socket?protocol=99") as socket,
        ):
            await socket.send_bytes(msgspec.msgpack.encode(hello))
            return await socket.receive()

    told = await answer_to({"name": "future", "offer": {"version": "9.0", "cpu": "any"}})
    assert "future is fairq 9.0 (protocol 99)" in msgspec.msgpack.decode(told.data)["reason"]
    assert (await answer_to("nonsense")).type is aiohttp.WSMsgType.CLOSE
    assert "Traceback" not in shared.server.output.read_text()
