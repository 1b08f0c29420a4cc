"""A real SMTP server on loopback."""

import email
import email.policy
from contextlib import contextmanager

from aiosmtpd.controller import Controller

from .waiting import free_port


class Inbox(list):
    """Of messages, each with its `recipients`. `answer` is what the server says to an address."""

    answer = "250 OK"

    async def handle_RCPT(self, server, session, envelope, address, options):
        envelope.rcpt_tos += [address] * self.answer.startswith("250")
        return self.answer

    async def handle_DATA(self, server, session, envelope):
        message = email.message_from_bytes(envelope.content, policy=email.policy.default)
        message.recipients = envelope.rcpt_tos
        self.append(message)
        return "250 OK"


@contextmanager
def mail_server(**options):
    """The inbox has the `flags` that make a fairq server use it."""
    inbox, port = Inbox(), free_port()
    inbox.port = port
    inbox.flags = ("--mail-server", f"smtp://127.0.0.1:{port}", "--mail-from", "fairq@lab.example")
    inbox.flags += ("--mail-domain", "lab.example")
    controller = Controller(
        inbox, hostname="127.0.0.1", port=port, server_hostname="mail", **options
    )
    controller.start()
    try:
        yield inbox
    finally:
        controller.stop()
