"""`fairq`, whose turn that greets a worker commits only once that worker has been asked for a
session. It prints "greeting" when it begins to wait."""

import asyncio

from fairq.cli.main import main
from fairq.driver.links import Link
from fairq.driver.turn import Turn
from fairq.model.messages import Dial

dialled, send, finish = asyncio.Event(), Link.send, Turn.finish


async def send_and_note(link, *messages):
    await send(link, *messages)
    if isinstance(messages[0], Dial):
        dialled.set()


async def finish_late(turn, *arguments):
    if any(mail.greeting for mail in turn.mailbox.values()):
        print("greeting", flush=True)
        await dialled.wait()
    await finish(turn, *arguments)


Link.send, Turn.finish = send_and_note, finish_late
main()
