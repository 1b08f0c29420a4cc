"""What clients were told of holds, waits and updates, and whether each start kept to it."""

from collections import Counter, defaultdict

from fairq.model.clock import to_ms
from fairq.model.keys import make_key, split_key
from fairq.model.quantities import parse_cpu, parse_size
from fairq.model.requests import AddJobs, Hold, Update
from fairq.model.specs import in_group
from fairq.model.states import FINISHED, SUCCESS


class Amendments:
    def __init__(self, rig, batches):
        self._rig, self._batches, self._latest_time = rig, batches, 0
        self._held_batches, self._not_before, self._depends_on = set(), {}, {}
        # By job: whether it is held, and what it asks for. By attempt: what it did at its start.
        self._held, self._asks, self._asked = {}, {}, {}
        # By the key of a job or batch, all that it has met: it may end again, in another way.
        self._met = defaultdict(set)
        # By batch: whether any dependency will do, and how many jobs it came with; its limit.
        self._needs, self._most, self._singletons, self._running = {}, {}, [], set()
        self._projects, self._members = {}, {}
        # The arrays whose own limit an update has replaced, since each was its batch's only one.
        self._owners, self._replaced = {}, set()

    def _entry(self, key):
        batch, number = split_key(key)
        return self._batches[batch][number - 1][1]

    def _keys(self, batch):
        return [make_key(batch, n + 1) for n in range(len(self._batches[batch]))]

    def take_jobs(self, change, batch, user):
        if isinstance(change, AddJobs):
            batch = change.batch_id
        else:
            spec = change.spec
            self._held_batches |= {batch} if spec.held else set()
            self._not_before[batch] = to_ms(spec.not_before) if spec.not_before else 0
            self._depends_on[batch] = spec.depends_on
            self._needs[batch] = any if spec.needs == "any" else all, len(self._batches[batch])
            self._owners[batch], self._projects[batch] = user, spec.project
            self._singletons += [batch] * spec.singleton
        ranks = Counter()
        for key in self._keys(batch):
            memory = (entry := self._entry(key))["memory"] or []
            memories = [*map(parse_size, memory if isinstance(memory, list) else [memory])]
            self._asks.setdefault(key, (parse_cpu(entry["cpu"]), memories or [0], ranks[id(entry)]))
            self._held.setdefault(key, batch in self._held_batches)
            ranks[id(entry)] += 1

    def take(self, change):
        batch = change.batch_id
        keys = [make_key(batch, change.job_id)] if change.job_id else self._keys(batch)
        keys = [
            k for k in keys if not change.group or in_group(self._entry(k)["group"], change.group)
        ]
        if isinstance(change, Update):
            self._most[batch] = change.max_running or self._most.get(batch)
            if change.max_running and len({id(self._entry(key)) for key in keys}) == 1:
                self._replaced.add(id(self._entry(keys[0])))
            if change.depends_on is not None:
                self._depends_on[batch] = change.depends_on
            self._not_before[batch] = change.not_before or self._not_before[batch]
            for key in keys:
                cpu, memories, rank = self._asks[key]
                self._asks[key] = change.resize.cpu or cpu, change.resize.memory or memories, rank
            return
        self._held |= dict.fromkeys(keys, is_hold := isinstance(change, Hold))
        if not (change.job_id or change.group):
            (self._held_batches.add if is_hold else self._held_batches.discard)(batch)

    def take_members(self, change):
        if "members" in change.patch:
            self._members[change.name] = change.patch["members"]

    def take_requeue(self, change, key):
        self._held[key] |= change.hold and key not in self._running

    def note_states(self, ended_batches, jobs, attempts):
        self._latest_time = max(self._latest_time, self._rig.driver.clock())
        ended = [(make_key(batch), state == "Success") for batch, state in ended_batches]
        ended += [(key, state == SUCCESS) for key, state, _ in jobs if state in FINISHED]
        # Those that were requeued in the step in which they ended.
        ended += [(key, code == 0) for key, *_, reason, code in attempts if reason == "requeued"]
        for key, is_success in ended:
            self._met[key] |= {"start", "any", "success" if is_success else "failure"}
        for key in (key for key, _, count in jobs if count):
            self._met[key].add("start")
        for batch in self._batches:
            if all(self.has_met(key, "start") for key in self._keys(batch)):
                self._met[make_key(batch)].add("start")

    def has_met(self, key, on):
        return on in self._met[key]

    def _is_met(self, other, key):
        batch, number = split_key(key)
        if other.each and number > self._needs[batch][1]:
            return True
        job = number + other.offset if other.each else other.job or 0
        return self.has_met(make_key(other.batch, job), other.on)

    def check_start(self, key, attempt):
        batch, _ = split_key(key)
        assert not self._held[key], "a job started while it was held"
        members = self._members.get(self._projects[batch])
        assert members is None or self._owners[batch] in members, "a job of a non-member started"
        # A wall clock that steps back does not close what it had opened.
        assert self._latest_time >= self._not_before[batch], "a job started before its time"
        met = [self._is_met(other, key) for other in self._depends_on[batch]]
        assert not met or self._needs[batch][0](met), "a job overtook what it depends on"
        for other in (b for b in self._singletons if batch in self._singletons and b < batch):
            is_ours = self._owners[other] == self._owners[batch]
            assert not is_ours or self.has_met(make_key(other), "any"), "a singleton did not wait"
        self._asked[key, attempt] = self._asks[key]

    def cpu_of(self, key, attempt):
        return self._asked[key, attempt][0]

    def check_given(self, attempt, given):
        cpu, memories, rank = self._asked[attempt]
        assert (given[0], given[1] in memories, given[2]) == (cpu, True, rank), "an update was lost"

    def check_running(self, keys, followers):
        """An update that lowers a limit stops no job, so it holds only for those that start. A
        follower takes the place of another, and may be heard of only after such an update."""
        started, self._running = keys - self._running - followers, keys
        of_array = Counter(id(self._entry(key)) for key in keys)
        of_batch = Counter(split_key(key)[0] for key in keys)
        for key in started:
            entry, batch = self._entry(key), split_key(key)[0]
            if most := self._most.get(batch):
                assert of_batch[batch] <= most, "too many of a batch run"
            if id(entry) not in self._replaced:
                assert of_array[id(entry)] <= (entry["max_running"] or 99), (
                    "too many of an array run"
                )
