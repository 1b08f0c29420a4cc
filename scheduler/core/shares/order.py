"""The one order of accounts: the highest rank of a QOS; then at each level of the tree the lowest
share, and of equal shares the one that was served longest ago."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from operator import attrgetter
from typing import Any

from ...model.resources import Resources
from .heap import IndexedHeap
from .principals import Principal
from .tree import Account, ShareNode, ShareTree

Measure = Callable[[ShareNode], tuple[float, int]]

_measured: Measure = attrgetter("share", "last_served")


def rivals(one: Account, other: Account) -> tuple[ShareNode, ShareNode]:
    """The nodes that decide between two accounts: those at which their paths part."""
    pairs = zip(one.path, other.path, strict=False)
    return next(((ours, theirs) for ours, theirs in pairs if ours is not theirs), (one, other))


def precedes(one: Account, other: Account) -> bool:
    ours, theirs = rivals(one, other)
    return _measured(ours) < _measured(theirs)


class ShareOrder:
    """Some of a tree's accounts, with a heap for each node above them. `top` is the root's.
    A project has the highest rank of the accounts in it."""

    def __init__(self, measure: Measure = _measured) -> None:
        self._measure, self._has_ranks = measure, False
        self._children: defaultdict[ShareNode | None, IndexedHeap[ShareNode]]
        self._children = defaultdict(IndexedHeap)
        self.top = self._children[None]

    def __contains__(self, account: Account) -> bool:
        return account in self._children[account.parent]

    def __iter__(self) -> Iterator[Account]:
        return self._beneath(None, IndexedHeap.in_order)

    def members(self) -> Iterator[Account]:
        """The accounts in the order of their arrival, which is cheaper than in order."""
        return self._beneath(None, iter)

    def _beneath(self, parent: ShareNode | None, walk: Callable[[Any], Any]) -> Iterator[Account]:
        for node in walk(self._children[parent]):
            if isinstance(node, Account):
                yield node
            else:
                yield from self._beneath(node, walk)

    def lowest(self) -> Account | None:
        node = self.top.lowest()
        while node is not None and not isinstance(node, Account):
            node = self._children[node].lowest()
        return node

    def rank_of(self, account: Account) -> int:
        rank: int = -self._children[account.parent][account][0]
        return rank

    def add(self, account: Account, rank: int = 0) -> None:
        """It also gives a member another rank."""
        for node in account.path:
            self._children[node.parent].put(node, -rank, self._measure(node))
        if rank or self._has_ranks:
            self._has_ranks = True
            self._pass_ranks_up(account)

    def _pass_ranks_up(self, node: ShareNode) -> None:
        for parent in reversed(node.path[:-1]):
            if first := (children := self._children[parent]).lowest():
                self._children[parent.parent].put(parent, children[first][0], self._measure(parent))

    def update(self, nodes: Iterable[ShareNode]) -> None:
        """Call after their shares have changed. Nodes that are not members are skipped."""
        children, measure = self._children, self._measure
        for node in nodes:
            if node in (heap := children[node.parent]):
                heap.put(node, heap[node][0], measure(node))

    def discard(self, account: Account) -> None:
        for node in reversed(account.path):
            (siblings := self._children[node.parent]).discard(node)
            if siblings:
                if self._has_ranks:
                    self._pass_ranks_up(node)
                return


class CapTally(defaultdict[Principal, Resources]):
    """What a plan on paper has given to those who have caps."""

    def __init__(self) -> None:
        super().__init__(Resources)

    def add(self, capped: Iterable[Principal], resources: Resources, times: int = 1) -> None:
        for principal in capped:
            self[principal].add(principal.counted(resources), times)

    def how_many(self, capped: Iterable[Principal], resources: Resources, most: int) -> int:
        """How many more jobs of this size their caps allow, up to `most`."""
        for principal in capped:
            wanted = principal.counted(resources)
            for name, room in principal.room(wanted, self[principal]).items():
                most = min(most, room // wanted[name])
        return most


class Projection(ShareOrder):
    """The order as it would go on if these accounts were served. The tree does not change.

    `share_of` gives a node's share from what it would then hold.
    """

    def __init__(
        self,
        tree: ShareTree,
        accounts: Iterable[Account],
        share_of: Callable[[ShareNode, Resources], float] | None = None,
    ) -> None:
        super().__init__(self.measure)
        self._share_of, self._turns = share_of or tree.share_of, tree.turns
        self.gained: defaultdict[ShareNode, Resources] = defaultdict(Resources)
        self._served: dict[ShareNode, int] = {}
        for account in accounts:
            self.add(account)

    def held(self, node: ShareNode) -> Resources:
        return node.held.plus(self.gained[node])

    def measure(self, node: ShareNode) -> tuple[float, int]:
        return self._share_of(node, self.held(node)), self._served.get(node, node.last_served)

    def charge(self, account: Account, resources: Resources, times: int = 1) -> None:
        for node in account.path:
            self.gained[node].add(resources, times)
        self.update(account.path)

    def serve(self, account: Account, resources: Resources) -> None:
        self._turns += 1
        self._served.update(dict.fromkeys(account.path, self._turns))
        self.charge(account, resources)
