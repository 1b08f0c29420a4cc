"""What users and projects hold of one pool, now and recently, and the share that this comes to."""

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass, field

from ...model.resources import CPU, GPUS, NOTHING, ONE_GPU, Resources
from .principals import PoolLimits, Principal, Project, User


@dataclass(slots=True, eq=False)
class ShareNode:
    """`recent` is a moving average of `held` as of `decayed_at`, in which a moment counts half as
    much after each half-life. `share` is as last measured, but no less than `handicap`: see
    state/ready.py and scheduling/starvation.py. `path` leads from the top to this."""

    principal: Principal
    parent: "ShareNode | None"
    last_served: int
    held: Resources = field(default_factory=Resources)
    recent: defaultdict[str, float] = field(default_factory=lambda: defaultdict(float))
    decayed_at: int = 0
    share: float = 0
    handicap: float = 0
    path: tuple["ShareNode", ...] = ()

    def __post_init__(self) -> None:
        self.path = (*self.parent.path, self) if self.parent else (self,)


@dataclass(slots=True, eq=False, kw_only=True)
class Account(ShareNode):
    """A leaf: one user in one project. `capped` are those of its principals that have caps.
    `saved_at` is when its history was last stored. What it has `reserved` is within reservations
    that are kept for it, and is no part of what it has `held`."""

    user: User
    project: Project
    limits: PoolLimits
    capped: tuple[Principal, ...] = ()
    saved_at: int = 0
    reserved: Resources = field(default_factory=Resources)

    def is_under(self, principal: Principal) -> bool:
        return principal is self.user or principal in self.project.lineage

    def find_caps(self) -> None:
        principals = (self.user, *self.project.lineage, self.limits)
        self.capped = tuple(each for each in principals if each.caps)


class ShareTree:
    """Beneath a project are its subprojects and its users' accounts. At the top are the projects
    without a parent, and the accounts of `default`."""

    def __init__(self) -> None:
        self.now = self.half_life = 0
        self.accounts: dict[tuple[Project, User], Account] = {}
        self._projects: dict[Principal, ShareNode] = {}
        self.turns, self.limits = 0, PoolLimits("the pool")
        self.resize(NOTHING)

    def resize(self, total: Resources) -> None:
        """Note what the pool has in all."""
        parts = {GPUS: 1 / ONE_GPU} | {name: 1 / amount for name, amount in total.items() if amount}
        self._part_of_pool = defaultdict(lambda: 1.0, parts)

    def account(self, user: User, project: Project) -> Account:
        if (project, user) not in self.accounts:
            place = (self._node(project), self._arrival)
            made = Account(user, *place, user=user, project=project, limits=self.limits)
            made.find_caps()
            self.accounts[project, user] = made
        return self.accounts[project, user]

    @property
    def _arrival(self) -> int:
        """Accounts that were never served go first, in the order of their arrival."""
        return len(self.accounts) - 2**29

    def _node(self, project: Project | None) -> ShareNode | None:
        if project is None or project.name == "default":
            return None
        if project not in self._projects:
            self._projects[project] = ShareNode(project, self._node(project.parent), self._arrival)
        return self._projects[project]

    def rebuild(self) -> None:
        """Call after a project has got another parent. It takes its usage with it."""
        for account in self.accounts.values():
            self.decay(account)
        self._projects = {}
        for account in self.accounts.values():
            account.parent = self._node(account.project)
            account.__post_init__()
            for node in account.path[:-1]:
                node.decayed_at = self.now
                node.last_served = max(node.last_served, account.last_served)
                node.held.add(account.held)
                for name, amount in account.recent.items():
                    node.recent[name] += amount

    def remove(self, principal: Principal) -> None:
        self.accounts = {key: kept for key, kept in self.accounts.items() if principal not in key}
        self._projects.pop(principal, None)

    def charge(self, account: Account, resources: Resources, sign: int) -> None:
        if account.decayed_at != self.now:
            self.decay(account)
        for name, amount in resources.items():
            amount *= sign
            for node in account.path:
                node.held[name] += amount

    def note_served(self, account: Account) -> None:
        self.turns += 1
        for node in account.path:
            node.last_served = self.turns

    def decay(self, account: Account) -> None:
        """Bring its history up to now, and that of the projects above it."""
        for node in reversed(account.path):
            if node.decayed_at == self.now and node is not account:
                break  # And so are those above it.
            if faded := self._faded(node, self.now):
                recent = node.recent
                for name, amount in node.held.items():
                    recent[name] += (amount - recent[name]) * faded
            node.decayed_at = self.now

    def _faded(self, node: ShareNode, now: int) -> float:
        """The weight, in the average, of the time since it was last brought up to date."""
        elapsed = now - node.decayed_at
        return 1 - 0.5 ** (elapsed / self.half_life) if elapsed > 0 and self.half_life else 0

    def recent_cpu(self, node: ShareNode, now: int) -> float:
        recent = node.recent.get(CPU, 0)
        return recent + (node.held[CPU] - recent) * self._faded(node, now)

    def set_half_life(self, half_life: int) -> None:
        for account in self.accounts.values():
            self.decay(account)  # The past fades at the old rate.
            if not half_life:
                for node in account.path:
                    node.recent.clear()
        self.half_life = half_life

    def restore(self, account: Account, recent: Mapping[str, float], as_of: int) -> None:
        """Take in stored history. What the account holds now counts from `as_of` on."""
        if not self.half_life:
            return
        account.decayed_at = as_of
        account.recent.update(recent)
        for node in account.path:
            node.held.add(Resources(dict.fromkeys(recent, 0)))  # Only what it has held fades.
        self.decay(account)
        for node in account.path[:-1]:
            for name, amount in account.recent.items():
                node.recent[name] += amount

    def fraction(self, resources: Resources) -> float:
        """The dominant share: the largest fraction that they are of any of the pool's resources."""
        part = self._part_of_pool
        return max([amount * part[name] for name, amount in resources.items()], default=0)

    def share_of(self, node: ShareNode, held: Resources, history: bool = True) -> float:
        """The largest fraction of any of the pool's resources, over the weight."""
        dominant, recent, part = 0.0, node.recent, self._part_of_pool
        for name, amount in held.items():
            if (fraction := (amount + recent[name] if history else amount) * part[name]) > dominant:
                dominant = fraction
        return dominant / node.principal.weight
