import asyncio
import random

import pytest

from fairq.model.sessions import Data
from fairq.runtime.channels import WINDOW, ResumableChannel
from fairq.runtime.loops import alongside


class Wire:
    """One end of a connection that breaks after so many frames, and loses those on their way."""

    def __init__(self, incoming, outgoing, frames_left):
        self.incoming, self.outgoing, self.frames_left = incoming, outgoing, frames_left

    async def send(self, frame):
        self.outgoing.put_nowait(frame)
        await asyncio.sleep(0)

    async def receive(self):
        self.frames_left -= 1
        return await self.incoming.get() if self.frames_left > 0 else None


@pytest.mark.parametrize("seed", range(5))
def test_no_frame_is_lost_or_repeated_however_often_it_breaks(seed):
    chance, frames = random.Random(seed), [Data(b"%d" % n) for n in range(20 * WINDOW)]

    async def connect(near, far, left):
        while True:
            there, back, lengths = asyncio.Queue(), asyncio.Queue(), chance.sample(range(40), 2)
            ends = (
                near.carry(Wire(back, there, lengths[0])),
                far.carry(Wire(there, back, lengths[1])),
            )
            left += map(asyncio.create_task, ends)  # One end may not notice that it has broken.
            await asyncio.wait(left[-2:], return_when=asyncio.FIRST_COMPLETED)

    async def send(channel):
        for frame in frames:
            await channel.send(frame)

    async def take(channel):
        return [await channel.receive() for _ in frames]

    async def run():
        near, far, carrying = ResumableChannel(), ResumableChannel(), []
        with alongside(connect(near, far, carrying), send(near), send(far)):
            # One direction is not read until the other is through.
            return await take(far), await take(near), len(carrying)

    *taken, n_ends = asyncio.run(run())
    assert taken == [frames, frames]
    assert n_ends > 20
