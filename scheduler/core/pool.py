"""A set of instances, and the accounts that share them."""

from ..model.settings import PoolSettings
from ..model.states import STATE_NAMES
from .demand import Account, Demand
from .entities import Attempt, User
from .fleet import Fleet


class Pool:
    def __init__(self, name: str, settings: PoolSettings) -> None:
        self.name = name
        self.settings = settings
        self.fleet = Fleet()
        self.demand = Demand()
        self.accounts: dict[str, Account] = {}
        # Unfinished jobs by state; finished ones are counted from when this was loaded.
        self.counts = [0] * len(STATE_NAMES)
        self.placements = 0
        # Accounts whose share has fallen since they were last ranked.
        self.relieved: dict[Account, None] = {}

    def account_of(self, user: User) -> Account:
        if user.name not in self.accounts:
            self.accounts[user.name] = Account(user, self)
        return self.accounts[user.name]

    def occupy(self, attempt: Attempt) -> None:
        job, line, instance = attempt.job, attempt.line, attempt.instance
        account, traits = line.account, line.traits
        instance.attempts[job.key] = line.batch.running[job.key] = attempt
        instance.free_cpu -= traits.cpu
        account.cpu += traits.cpu
        if job.memory or traits.gpus:
            instance.free_memory -= job.memory
            instance.free_gpus -= traits.gpus
            account.memory += job.memory
            account.gpus += traits.gpus
        account.last_served = self.placements = self.placements + 1
        self.fleet.filled(instance)
        self.demand.rerank(account)

    def vacate(self, attempt: Attempt) -> None:
        job, line, instance = attempt.job, attempt.line, attempt.instance
        account, traits = line.account, line.traits
        del instance.attempts[job.key], line.batch.running[job.key]
        instance.free_cpu += traits.cpu
        account.cpu -= traits.cpu
        if job.memory or traits.gpus:
            instance.free_memory += job.memory
            instance.free_gpus += traits.gpus
            account.memory -= job.memory
            account.gpus -= traits.gpus
        self.fleet.changed(instance)
        self.relieved[account] = None
