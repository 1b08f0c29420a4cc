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


def add_hosts(processes, count):
    """Namespaces on a bridge. This one is 10.77.0.1, and they follow from 10.77.0.2; the link
    `hostN` leads to 10.77.0.N. Gives, by N, what runs a command in each."""
    ip("link add lan type bridge", "addr add 10.77.0.1/24 dev lan", "link set lan up")
    hosts = {}
    for n in range(2, count + 2):
        stay = ("unshare", "--net", "sh", "-c", "echo; exec sleep infinity")
        holder = processes.spawn(*stay, stdout=subprocess.PIPE)
        holder.stdout.readline()
        hosts[n] = ("nsenter", f"--net=/proc/{holder.pid}/ns/net")
        ip(f"link add host{n} type veth peer name eth0 netns {holder.pid}")
        ip(f"link set host{n} master lan up")
        ip(
            f"addr add 10.77.0.{n}/24 dev eth0",
            "link set eth0 up",
            "link set lo up",
            inside=hosts[n],
        )
    return hosts
