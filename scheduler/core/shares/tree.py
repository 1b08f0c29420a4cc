"""What users and projects hold of one pool, now and recently, and the share that this comes to."""

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass, field

from ...model.resources import CPU, NOTHING, SLOTS, Resources
from .principals import Principal, Project, User


@dataclass(slots=True, eq=False)
class ShareNode:
    """`recent` is a moving average of `held` as of `decayed_at`, in which a moment counts half as
    much after each half-life. `share` is as last measured. `path` leads from the top to this."""

    principal: Principal
    parent: "ShareNode | None"
    last_served: int
    held: Resources = field(default_factory=Resources)
    recent: defaultdict[str, float] = field(default_factory=lambda: defaultdict(float))
    decayed_at: int = 0
    share: float = 0
    path: tuple["ShareNode", ...] = ()

    def __post_init__(self) -> None:
        self.path = (*self.parent.path, self) if self.parent else (self,)


@dataclass(slots=True, eq=False, kw_only=True)
class Account(ShareNode):
    """A leaf: one user in one project. `saved_at` is when its history was last stored."""

    user: User
    project: Project
    saved_at: int = 0

    def cap_against(self, cpu: int) -> Principal | None:
        """Whose `max_cores` a job of this size would pass."""
        if self.user.cpu + cpu > self.user.max_cpu:
            return self.user
        return self.project if self.project.cpu + cpu > self.project.max_cpu else None

    def count_against_caps(self, cpu: int) -> None:
        self.user.cpu += cpu
        self.project.cpu += cpu


class ShareTree:
    """Projects and the users of `default` are at the top, and a project's users beneath it."""

    def __init__(self) -> None:
        self.now = self.half_life = 0
        self.accounts: dict[tuple[Project, User], Account] = {}
        self._projects: dict[Principal, ShareNode] = {}
        self.turns = 0
        self.resize(NOTHING)

    def resize(self, total: Resources) -> None:
        """Note what the pool has in all. Slots count towards no share."""
        parts = {name: 1 / (amount or 1) for name, amount in total.items()} | {SLOTS: 0}
        self._part_of_pool = defaultdict(lambda: 1.0, parts)

    def account(self, user: User, project: Project) -> Account:
        if (project, user) not in self.accounts:
            # Those never served come before the rest, in the order of their arrival.
            arrival, parent = len(self.accounts) - 2**29, None
            if project.name != "default":
                parent = self._projects.setdefault(project, ShareNode(project, None, arrival))
            made = Account(user, parent, arrival, user=user, project=project)
            self.accounts[project, user] = made
        return self.accounts[project, user]

    def remove(self, principal: Principal) -> None:
        self.accounts = {key: kept for key, kept in self.accounts.items() if principal not in key}
        self._projects.pop(principal, None)

    def charge(self, account: Account, resources: Resources, sign: int) -> None:
        if account.decayed_at != self.now:
            self.decay(account)
        for node in account.path:
            node.held.add(resources, sign)
        account.count_against_caps(sign * resources[CPU])

    def note_served(self, account: Account) -> None:
        self.turns += 1
        for node in account.path:
            node.last_served = self.turns

    def decay(self, account: Account) -> None:
        """Bring its history up to now, and that of the projects above it."""
        for node in account.path:
            if node.decayed_at != self.now:
                node.recent.update(self.recent_at(node, self.now))
                node.decayed_at = self.now

    def recent_at(self, node: ShareNode, now: int) -> dict[str, float]:
        if not self.half_life:
            return dict.fromkeys(node.held, 0)
        faded, recent = 1 - 0.5 ** (max(0, now - node.decayed_at) / self.half_life), node.recent
        return {n: recent[n] + (amount - recent[n]) * faded for n, amount in node.held.items()}

    def restore(self, account: Account, recent: Mapping[str, float], as_of: int) -> None:
        """Take in stored history. What the account holds now counts from `as_of` on."""
        account.decayed_at = as_of
        account.recent.update(recent)
        for node in account.path:
            node.held.add(Resources.fromkeys(recent, 0))  # type: ignore[arg-type]
        self.decay(account)
        for node in account.path[:-1]:
            for name, amount in account.recent.items():
                node.recent[name] += amount

    def share_of(self, node: ShareNode, held: Resources, history: bool = True) -> float:
        """The largest fraction of any of the pool's resources, over the weight."""
        dominant, recent, part = 0.0, node.recent, self._part_of_pool
        for name, amount in held.items():
            if (fraction := (amount + recent[name] if history else amount) * part[name]) > dominant:
                dominant = fraction
        return dominant / node.principal.weight
