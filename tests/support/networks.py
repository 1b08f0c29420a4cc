"""Network namespaces of our own."""

import os
import subprocess
from contextlib import contextmanager

from fairq.worker.runner.tree import system_call

from .programs import program, require

CLONE_NEWNET = 0x40000000


def ip(*commands, inside=()):
    script = "\n".join(commands)
    subprocess.run([*inside, program("ip"), "-batch", "-"], input=script, text=True, check=True)


@contextmanager
def private_network():
    """This thread, and all that it starts, has only a loopback of its own."""
    require("ip", root=True)
    outside = os.open("/proc/thread-self/ns/net", os.O_RDONLY)
    system_call("unshare", CLONE_NEWNET)
    try:
        ip("link set lo up")
        yield
    finally:
        system_call("setns", outside, CLONE_NEWNET)
        os.close(outside)


def add_host(processes, number):
    """A namespace that reaches this one at 10.77.NUMBER.1. Gives what runs a command in it."""
    holder = processes.spawn(
        "unshare", "--net", "sh", "-c", "echo; exec sleep infinity", stdout=subprocess.PIPE
    )
    holder.stdout.readline()
    inside, link = ("nsenter", f"--net=/proc/{holder.pid}/ns/net"), f"host{number}"
    ip(
        f"link add {link} type veth peer name eth0 netns {holder.pid}",
        f"addr add 10.77.{number}.1/24 dev {link}",
        f"link set {link} up",
    )
    ip(
        f"addr add 10.77.{number}.2/24 dev eth0",
        "link set eth0 up",
        "link set lo up",
        inside=inside,
    )
    return inside
