"""PMI, in its versions 1 and 2: each task asks over a socket that it has inherited.

Version 1 has lines of `name=value`. Version 2 begins with such a line, and goes on with messages of
`name=value;` that have their length before them. Both are a store that ranks share at a fence.
"""

import re
import socket
from collections.abc import Iterator
from contextlib import suppress
from io import BufferedReader
from itertools import groupby
from queue import SimpleQueue
from threading import Barrier, Condition, Event

from .meeting import NodeRanks

Message = dict[str, str]

LONGEST_VALUE, LENGTH_DIGITS = 1024, 6
# Every byte is a character in this encoding, so values pass unchanged.
_BYTES = "latin-1"
_FAILED = {"rc": "-1", "msg": "not_supported"}
# The names that version 1 has for the commands of version 2, and for their answers.
_OF_VERSION_1 = {
    "get_maxes": ("maxes", "maxes"),
    "get_appnum": ("appnum", "appnum"),
    "get_my_kvsname": ("job-getid", "my_kvsname"),
    "get_universe_size": ("size", "universe_size"),
    "put": ("kvs-put", "put_result"),
    "get": ("kvs-get", "get_result"),
    "barrier_in": ("kvs-fence", "barrier_out"),
    "finalize": ("finalize", "finalize_ack"),
    "abort": ("abort", ""),
    "publish_name": ("", "publish_result"),
    "unpublish_name": ("", "unpublish_result"),
    "lookup_name": ("", "lookup_result"),
}


def process_mapping(everyone: list[list[int]]) -> str:
    """Which ranks share a node, as blocks of a first node, a number of nodes, and ranks on each."""
    placed = sorted((rank, node) for node, ranks in enumerate(everyone) for rank in ranks)
    blocks: list[list[int]] = []
    for node, alike in groupby(node for _, node in placed):
        count = len(list(alike))
        if blocks and (blocks[-1][0] + blocks[-1][1], blocks[-1][2]) == (node, count):
            blocks[-1][1] += 1
        else:
            blocks.append([node, 1, count])
    return "(vector,{})".format(",".join("({},{},{})".format(*block) for block in blocks))


class Pmi:
    def __init__(self, ranks: NodeRanks) -> None:
        self._ranks, self._store, self._unsent = ranks, {"universeSize": str(ranks.size)}, Message()
        # Without the mapping, the ranks compare their hosts' names.
        if len(mapping := process_mapping(ranks.everyone)) < LONGEST_VALUE:
            self._store["PMI_process_mapping"] = mapping
        self._of_node, self._node_changed = Message(), Condition()
        self._barrier = Barrier(len(ranks.own), self._fence)

    def variables(self, rank: int, theirs: socket.socket) -> Message:
        told = {"FD": theirs.fileno(), "RANK": rank, "SIZE": self._ranks.size}
        return {f"PMI_{n}": str(v) for n, v in (told | {"JOBID": self._ranks.name}).items()}

    def serve(self, rank: int, connection: socket.socket) -> None:
        """Answer one task until it has ended."""
        with connection, connection.makefile("rb") as stream, suppress(ConnectionError):
            for answer in self._answers(rank, stream):
                connection.sendall(answer.encode(_BYTES))

    def _answers(self, rank: int, stream: BufferedReader) -> Iterator[str]:
        while line := stream.readline(4 * LONGEST_VALUE).decode(_BYTES):
            asked = dict(re.findall(r"(\w+)=((?<=value=).*|\S*)", line))
            if asked.get("cmd") == "init":
                self._ranks.join(rank)
                version = 2 if asked.get("pmi_version") == "2" else 1
                numbers = f"pmi_version={version} pmi_subversion={version % 2}"
                yield f"cmd=response_to_init {numbers} rc=0\n"
                yield from self._answers_in_version_2(rank, stream) if version == 2 else ()
            elif line.strip() == "endcmd":  # The many lines that ask for a spawn end so.
                yield "cmd=spawn_result rc=-1\n"
            elif "cmd" in asked:
                command, name = _OF_VERSION_1.get(asked["cmd"], ("", "unknown"))
                answer = self._answer(rank, command, asked)
                if answer.pop("found", None) == "FALSE":
                    answer = {"rc": "-1", "msg": "key_not_found"}
                yield " ".join(map("=".join, ({"cmd": name, "rc": "0"} | answer).items())) + "\n"

    def _answers_in_version_2(self, rank: int, stream: BufferedReader) -> Iterator[str]:
        command = ""
        while command != "finalize" and (length := stream.read(LENGTH_DIGITS).strip()).isdigit():
            # A `;` in a value is written twice. Values are given back as they came.
            text = stream.read(int(length)).decode(_BYTES)
            asked = dict(re.findall(r"([^=;]+)=((?:[^;]|;;)*);", text))
            answer = {"cmd": f"{(command := asked.get('cmd', ''))}-response"}
            answer |= {"thrid": asked["thrid"]} if "thrid" in asked else {}
            answer |= {"rc": "0"} | self._answer(rank, command, asked)
            text = "".join(f"{name}={value};" for name, value in answer.items())
            yield f"{len(text):<{LENGTH_DIGITS}}{text}"

    def _answer(self, rank: int, command: str, asked: Message) -> Message:
        ranks, key, value = self._ranks, asked.get("key", ""), asked.get("value", "")
        match command:
            case "fullinit":
                versions = {"pmi-version": "2", "pmi-subversion": "0"}
                told = {"rank": str(rank), "size": str(ranks.size), "appnum": "0"}
                return versions | told | dict.fromkeys(("debugged", "pmiverbose"), "FALSE")
            case "maxes":
                return {"kvsname_max": "256", "keylen_max": "64", "vallen_max": str(LONGEST_VALUE)}
            case "appnum":
                return {"appnum": "0"}
            case "size":
                return {"size": str(ranks.size)}
            case "job-getid":
                return dict.fromkeys(("kvsname", "jobid"), ranks.name)
            case "kvs-get" | "info-getjobattr":
                return _found(self._store.get(key))
            case "info-getnodeattr":
                waits = asked.get("wait", "").upper() == "TRUE"
                with self._node_changed:
                    self._node_changed.wait_for(lambda: key in self._of_node or not waits)
                return _found(self._of_node.get(key))
            case "info-putnodeattr":
                with self._node_changed:
                    self._of_node[key] = value
                    self._node_changed.notify_all()
            case "kvs-put":
                self._store[key] = self._unsent[key] = value
            case "kvs-fence":
                self._barrier.wait()
            case "finalize":
                ranks.finish(rank)
            case "abort":
                code = asked.get("exitcode", "")
                ranks.abort(rank, int(code) if re.fullmatch(r"-?[0-9]{1,10}", code) else 1)
                Event().wait()  # The rank expects no answer, but to be killed.
            case _:
                return dict(_FAILED)
        return {}

    def _fence(self) -> None:
        """It runs while all of this node's ranks wait."""
        own = "".join(f"{key}\0{value}\0" for key, value in self._unsent.items())
        self._unsent.clear()
        self._ranks.fence(own.encode(_BYTES), (answers := SimpleQueue[bytes]()).put)
        words = answers.get().decode(_BYTES).split("\0")
        self._store.update(zip(words[::2], words[1::2], strict=False))


def _found(value: str | None) -> Message:
    return {"found": "FALSE"} if value is None else {"found": "TRUE", "value": value}
