"""Workers that speak the real protocol, one socket each, and only skip starting the process.

A job ends at once, so these are sent leases, as real ones are for short jobs. With --no-leases they
take none, and each job is placed by itself, as long ones are.

Prints `connected`, `first TIME` at the first dispatch, and `acknowledged N: TIME` for each of
--marks, once the server has made that many results durable. Times are time.monotonic().
"""

import argparse
import asyncio
import contextlib
import time
import uuid

import aiohttp
import msgspec

from fairq.model import messages
from fairq.model.messages import Heartbeat, Hello, Offer, Orders, Result, Results
from fairq.model.specs import FEATURES
from fairq.model.states import EVERYONE, IMAGES
from fairq.runtime.process import run_service
from fairq.worker.attempts.leases import room_of
from fairq.worker.runner.protocol import clock

OFFER = Offer(16_000, 64 * 2**30, 0, {}, EVERYONE, slots=256, runs=IMAGES, features=FEATURES)
decode = msgspec.msgpack.Decoder(messages.ToWorker).decode
encode = msgspec.msgpack.Encoder().encode


class Fleet:
    def __init__(self, options):
        self.options = options
        self.connected = self.acknowledged = 0
        self.dispatched = False

    async def run(self, stop):
        headers = {"Authorization": f"Bearer {self.options.token}"}
        unlimited = aiohttp.TCPConnector(limit=0)
        async with aiohttp.ClientSession(headers=headers, connector=unlimited) as session:
            print("dialling", flush=True)
            while not await self.is_up(session):
                await asyncio.sleep(0.005)
            await asyncio.gather(*(self.work(session, n) for n in range(self.options.instances)))

    async def is_up(self, session):
        with contextlib.suppress(aiohttp.ClientConnectionError):
            async with session.get(f"{self.options.url}/healthz"):
                return True

    async def dial(self, session):
        """As a real worker does, it dials again if the server is too busy."""
        while True:
            try:
                return await session.ws_connect(self.options.url + messages.SOCKET_PATH)
            except aiohttp.WSServerHandshakeError as error:
                if error.status != 503:
                    raise
            await asyncio.sleep(1)

    async def work(self, session, number):
        async with await self.dial(session) as socket:
            hello = Hello(f"sim{number}", uuid.uuid4().hex, OFFER, [])
            hello.clock = None if self.options.no_leases else clock()
            await socket.send_bytes(encode(hello))
            answer = answers_to_kills if self.options.no_ends else answers_to
            welcome = decode(await socket.receive_bytes())
            beating = asyncio.create_task(beat(socket, welcome.heartbeat_seconds))
            self.connected += 1
            if self.connected == self.options.instances:
                print("connected", flush=True)
            async for frame in socket:
                if isinstance(orders := decode(frame.data), Orders):
                    self.note(orders)
                    for message in answer(orders):
                        await socket.send_bytes(encode(message))
            beating.cancel()

    def note(self, orders):
        if orders.start and not self.dispatched:
            self.dispatched = True
            print("first", time.monotonic(), flush=True)
        before, self.acknowledged = self.acknowledged, self.acknowledged + len(orders.acknowledged)
        for mark in self.options.marks:
            if before < mark <= self.acknowledged:
                print(f"acknowledged {mark}:", time.monotonic(), flush=True)


def answers_to(orders):
    now, returned = clock(), []
    ended = [Result(s.job, s.attempt, "exited", 0, None, 0) for s in orders.start]
    if orders.leased:
        rooms = {room_of(start): last for start, last in zip(orders.start, ended, strict=True)}
        for start in orders.leased:
            if now < orders.lease_ends and (last := rooms.get(room := room_of(start))):
                last.follower, last.followed_at = start.job, now
                ended.append(result := Result(start.job, start.attempt, "exited", 0, None, 0))
                rooms[room] = result
            else:
                returned.append(start.job)
    for first in range(0, len(ended), messages.RESULTS_PER_MESSAGE):
        yield Results(ended[first : first + messages.RESULTS_PER_MESSAGE], [], now)
    if returned:
        yield Results([], returned, now)


def answers_to_kills(orders):
    if orders.kill:
        yield Results([Result(*attempt, "cancelled") for attempt in orders.kill], [], clock())


async def beat(socket, seconds):
    while True:
        await asyncio.sleep(seconds)
        await socket.send_bytes(encode(Heartbeat()))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("url")
    parser.add_argument("token")
    parser.add_argument("instances", type=int)
    parser.add_argument("--marks", type=int, nargs="*", default=[])
    parser.add_argument("--no-leases", action="store_true")
    parser.add_argument("--no-ends", action="store_true", help="jobs run until they are killed")
    run_service(Fleet(parser.parse_args()).run)
