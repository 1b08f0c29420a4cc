"""The names and addresses by which a job knows its own node, and the other nodes of its gang."""

import re

from ...model.messages import Peers
from ...model.specs import JobSpec
from ..runner.protocol import Allowed
from . import network
from .environment import Variables


class Node:
    """This machine. The agent sets its addresses and name each time that it connects."""

    def __init__(self) -> None:
        self.local_address = ""  # This is the worker's end of its connection to the server.
        self.address = ""  # Other nodes reach the worker at this one.
        self.name = ""
        host = network.host_name()
        self._resolved_name = host if network.resolve(host) else None

    def names_for_slurm(self, peers: Peers | None) -> tuple[list[str], list[str]]:
        """The names of a job's nodes, and what its script is told. Scripts hand that to programs
        that connect to it, so it is their addresses where the names would not resolve."""
        if peers:
            names, addresses = peers.names.split(","), peers.hosts.split(",")
        else:
            names, addresses = [self.name], [self.address]
        resolves = self.name in (self._resolved_name, self.address)
        return names, names if resolves and (not peers or peers.are_known_by_name) else addresses


def local_addresses_of(peers: Peers | None) -> list[Allowed]:
    """Workers on one machine may know each other by its loopback."""
    hosts = peers.hosts.split(",") if peers else ()
    return [(host, 0) for host in set(hosts) if re.fullmatch(r"(127|169\.254)[.\d]+|::1", host)]


def gang_variables(peers: Peers, spec: JobSpec) -> Variables:
    hosts = peers.hosts.split(",")
    for_torch = {"MASTER_ADDR": hosts[0], "MASTER_PORT": str(peers.port)}
    # Gloo would go by the host's name, which Debian and Ubuntu resolve to loopback.
    if interface := network.interface_of(hosts[peers.node]):
        for_torch["GLOO_SOCKET_IFNAME"] = interface
    own = {"FAIRQ_NODES": str(len(hosts)), "FAIRQ_NODE_RANK": str(peers.node)}
    own["FAIRQ_HOSTS"] = peers.hosts
    if spec.slurm:  # Its script chooses the others itself, or leaves them to a library that does.
        return own
    return own | {name: value for name, value in for_torch.items() if name not in (spec.env or ())}
