"""sinfo."""

from collections.abc import Callable

from ...client.transport import Json
from .. import nodes, tables
from ..controller import Controller
from ..nodes import Inventory, state_of
from ..options import Options, Table, listed
from ..talking import CLUSTER, VERSION
from ..units import format_length

OPTIONS = Table(
    """a:all M:clusters= d:dead e:exact o:format= O:Format= hide i:iterate= R:list-reasons local
    l:long noconvert N:Node n:nodes= h:noheader p:partition= T:reservation r:responding S:sort=
    t:states= s:summarize json""",
    ignored="federation",
    refused="yaml",
)
_VARIABLES = {"format": "SINFO_FORMAT", "partition": "SINFO_PARTITION", "sort": "SINFO_SORT"}
_FORMS = {
    (): "%{P}P %.5a %.10l %.6D %.6t %N",
    ("long",): "%{P}P %.5a %.10l %.10s %.4r %.8h %.10g %.6D %.11T %N",
    ("Node",): "%{N}N %.6D %.{P}P %6t",
    ("Node", "long"): "%{N}N %.6D %.{P}P %.11T %4c %.8z %.6m %.8d %.6w %.8f %20E",
    ("summarize",): "%{P}P %.5a %.10l %.16F %N",
    ("list-reasons",): "%20E %9u %19H %N",
}
_SHORT = {"mixed": "mix", "allocated": "alloc", "draining": "drng", "drained": "drain"}
_WORKING = ("idle", "mixed", "allocated")


class NodeGroup:
    """Nodes of one partition that share a row."""

    def __init__(self, pool: Json, members: list[Json]) -> None:
        self.pool, self.nodes = pool, members

    def names(self) -> str:
        return nodes.list_of(self.nodes)

    def least(self, value_of: Callable[[Json], float]) -> str:
        values = {int(value_of(node)) for node in self.nodes} or {0}
        return f"{min(values)}{'+' * (len(values) > 1)}"

    def first(self, value_of: Callable[[Json], str], otherwise: str = "(null)") -> str:
        return (self.nodes and value_of(self.nodes[0])) or otherwise

    def counts(self) -> list[int]:
        """How many nodes are allocated, idle and in another state, and their total."""
        busy = sum(bool(node["running_jobs"]) for node in self.nodes)
        idle = sum(state_of(node) == "idle" for node in self.nodes)
        return [busy, idle, len(self.nodes) - busy - idle, len(self.nodes)]

    def cpus(self) -> list[int]:
        busy = sum(map(nodes.used_cores, self.nodes))
        total = sum(int(node["cores"]) for node in self.nodes)
        idle = sum(int(node["free_cores"]) for node in self.nodes if state_of(node) in _WORKING)
        return [busy, idle, max(0, total - busy - idle), total]


def _slashed(counts: list[int]) -> str:
    return "/".join(map(str, counts))


def _short_state(node: Json) -> str:
    return _SHORT.get(state := state_of(node), state)


def _features(group: NodeGroup) -> str:
    return group.first(lambda node: ",".join(nodes.features_of(node)))


def _reason(node: Json) -> str:
    return "" if state_of(node) in _WORKING else node["reason"] or "Not responding"


def _limit(group: NodeGroup, name: str) -> str | None:
    return format_length(limit) if (limit := nodes.time_limit_of(group.pool, name)) else None


def _cores(group: NodeGroup) -> str:
    return group.least(lambda node: node["cores"])


FIELDS: tables.Fields = {
    "a available": ("AVAIL", lambda group: "drain" if group.pool["drained"] else "up"),
    "b features_act": ("ACTIVE_FEATURES", _features),
    "c cpus": ("CPUS", _cores),
    "d disk": ("TMP_DISK", lambda group: 0),
    "e freemem": ("FREE_MEM", lambda group: group.least(lambda node: node["free_memory"] >> 20)),
    "f features": ("AVAIL_FEATURES", _features),
    "g groups": ("GROUPS", lambda group: "all"),
    "h oversubscribe": ("OVERSUBSCRIBE", lambda group: "NO"),
    "l time": ("TIMELIMIT", lambda group: _limit(group, "max_timeout") or "infinite"),
    "m memory": ("MEMORY", lambda group: group.least(lambda node: node["memory"] >> 20)),
    "n nodehost": ("HOSTNAMES", NodeGroup.names),
    "o nodeaddr": ("NODE_ADDR", NodeGroup.names),
    "p prioritytier": ("PRIO_TIER", lambda group: 1),
    "r root": ("ROOT", lambda group: "no"),
    "s size": ("JOB_SIZE", lambda group: "1-infinite"),
    "t statecompact": ("STATE", lambda group: group.first(_short_state, "n/a")),
    "u user": ("USER", lambda group: "Unknown"),
    "v version": ("VERSION", lambda group: VERSION),
    "w weight": ("WEIGHT", lambda group: 1),
    "z socketcorethread": ("S:C:T", lambda group: f"{_cores(group)}:1:1"),
    "A nodeai": ("NODES(A/I)", lambda group: _slashed(group.counts()[:2])),
    "B maxcpuspernode": ("MAX_CPUS_PER_NODE", lambda group: "UNLIMITED"),
    "C cpusstate": ("CPUS(A/I/O/T)", lambda group: _slashed(group.cpus())),
    "D nodes": ("NODES", lambda group: len(group.nodes)),
    "E reason": ("REASON", lambda group: group.first(_reason, "none")),
    "F nodeaiot": ("NODES(A/I/O/T)", lambda group: _slashed(group.counts())),
    "G gres": ("GRES", lambda group: group.first(nodes.gres_of)),
    "H timestamp": ("TIMESTAMP", lambda group: "Unknown"),
    "I priorityjobfactor": ("PRIO_JOB_FACTOR", lambda group: 1),
    "L defaulttime": ("DEFAULTTIME", lambda group: _limit(group, "default_timeout") or "n/a"),
    "M preemptmode": ("PREEMPT_MODE", lambda group: "OFF"),
    "N nodelist": ("NODELIST", NodeGroup.names),
    "O cpusload": ("CPU_LOAD", lambda group: "N/A"),
    "P partition": ("PARTITION", lambda g: g.pool["name"] + "*" * (g.pool["name"] == "default")),
    "R partitionname": ("PARTITION", lambda group: group.pool["name"]),
    "S allocnodes": ("ALLOCNODES", lambda group: "all"),
    "T statelong": ("STATE", lambda group: group.first(state_of, "n/a")),
    "V cluster": ("CLUSTER", lambda group: CLUSTER),
    "X sockets": ("SOCKETS", _cores),
    "Y cores": ("CORES", lambda group: 1),
    "Z threads": ("THREADS", lambda group: 1),
    "allocmem": ("ALLOCMEM", lambda g: g.least(lambda n: n["memory"] - n["free_memory"] >> 20)),
    "gresused": ("GRES_USED", lambda group: group.first(lambda node: nodes.gres_of(node, True))),
}
# Nodes share a row though they differ in _SUMMED columns or, without --exact, in _RANGED ones.
_SUMMED = ("NODES", "NODELIST", "NODES(A/I)", "NODES(A/I/O/T)", "CPUS(A/I/O/T)")
_RANGED = ("CPUS", "MEMORY", "FREE_MEM", "SOCKETS", "S:C:T")


def _is_wanted(node: Json, options: Options) -> bool:
    state, wanted = state_of(node), {name.lower() for name in listed(options, "states")}
    kinds = {state.rstrip("*#"), _short_state(node), "all", *["drain"] * state.startswith("drain")}
    names = nodes.nodes_in(options.get("nodes", ""))
    return not (
        (wanted and not wanted & kinds)
        or (names and not nodes.names_of(node).intersection(names))
        or ("list-reasons" in options and state in _WORKING)
        or ("dead" if node["connected"] else "responding") in options
    )


def _columns(options: Options, cluster: Inventory) -> list[tables.Column]:
    if "Format" in options:
        return tables.long_columns(options["Format"], FIELDS)
    widest = {
        "P": max([9, *map(len, cluster.pools)]),
        "N": max([9, *(len(nodes.name_of(node)) for node in cluster.instances)]),
    }
    form = next(form for flags, form in reversed(_FORMS.items()) if options.keys() >= set(flags))
    return tables.short_columns(options.get("format") or form.format_map(widest), FIELDS)


def _groups(options: Options, cluster: Inventory, columns: list[tables.Column]) -> list[NodeGroup]:
    shared = (*_SUMMED, *_RANGED * ("exact" not in options))
    telling = [column for column in columns if column.heading not in shared]
    groups: dict[object, NodeGroup] = {}
    is_narrowed = options.keys() & {"Node", "states", "nodes", "list-reasons", "dead"}
    for name in sorted(cluster.pools, key=lambda name: (name != "default", name)):
        if name not in (listed(options, "partition") or [name]):
            continue
        members = [n for n in cluster.instances if n["pool"] == name and _is_wanted(n, options)]
        for some in [[node] for node in members] or [[]] * (not is_narrowed):
            group = NodeGroup(cluster.pools[name], some)
            key = id(some[0]) if "Node" in options else tuple(c.value_of(group) for c in telling)
            if groups.setdefault(key, group) is not group:
                groups[key].nodes += some
    rows = [*groups.values()]
    tables.sort_rows(rows, options.get("sort", "N" * ("Node" in options)), FIELDS)
    return rows


def main(words: list[str]) -> int:
    options, _ = OPTIONS.parse(words, _VARIABLES)
    server = Controller()
    if "reservation" in options:
        from .. import reservations

        reservations.print_table(Inventory(server), "noheader" not in options)
        return 0
    if "json" in options:
        from .. import as_json

        wanted = (node for node in Inventory(server).instances if _is_wanted(node, options))
        as_json.print_list("nodes", map(as_json.of_node, wanted))
        return 0
    while True:
        cluster = Inventory(server)
        columns = _columns(options, cluster)
        tables.print_columns(columns, _groups(options, cluster, columns), options)
        if not tables.iterates(options):
            return 0
