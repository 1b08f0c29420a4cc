"""What clients were told of holds, delays and updates, and whether each start kept to it."""

from collections import Counter, defaultdict

from fairq.model.clock import to_ms
from fairq.model.keys import make_key, split_key
from fairq.model.quantities import parse_cpu, parse_size
from fairq.model.requests import AddJobs, Hold, Update
from fairq.model.specs import in_group


class Amendments:
    def __init__(self, rig, batches):
        self._rig, self._batches, self._latest_time = rig, batches, 0
        self._held_batches, self._not_before, self._depends_on = set(), {}, {}
        # By job: whether it is held, and what it asks for. By attempt: what it did at its start.
        self._held, self._asks, self._asked = {}, {}, {}
        # Every way in which each batch has ended: one that grows may end again.
        self._endings = defaultdict(set)

    def _entry(self, key):
        batch, number = split_key(key)
        return self._batches[batch][number - 1][1]

    def _keys(self, batch):
        return [make_key(batch, n + 1) for n in range(len(self._batches[batch]))]

    def take_jobs(self, change, batch):
        if isinstance(change, AddJobs):
            batch = change.batch_id
        else:
            spec = change.spec
            self._held_batches |= {batch} if spec.held else set()
            self._not_before[batch] = to_ms(spec.not_before) if spec.not_before else 0
            self._depends_on[batch] = spec.depends_on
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
            self._not_before[batch] = change.not_before or self._not_before[batch]
            for key in keys:
                cpu, memories, rank = self._asks[key]
                self._asks[key] = change.resize.cpu or cpu, change.resize.memory or memories, rank
            return
        self._held |= dict.fromkeys(keys, is_hold := isinstance(change, Hold))
        if not (change.job_id or change.group):
            (self._held_batches.add if is_hold else self._held_batches.discard)(batch)

    def note_ended(self, batches):
        self._latest_time = max(self._latest_time, self._rig.driver.clock())
        for batch, state in batches:
            self._endings[batch] |= {"any", "success" if state == "Success" else "failure"}

    def check_start(self, key, attempt):
        batch, _ = split_key(key)
        assert not self._held[key], "a job started while it was held"
        # A wall clock that steps back does not close what it had opened.
        assert self._latest_time >= self._not_before[batch], "a job started before its time"
        for other in self._depends_on[batch]:
            assert other.on in self._endings[other.batch], "a batch overtook one that it depends on"
        self._asked[key, attempt] = self._asks[key]

    def cpu_of(self, key, attempt):
        return self._asked[key, attempt][0]

    def check_given(self, attempt, given):
        cpu, memories, rank = self._asked[attempt]
        assert (given[0], given[1] in memories, given[2]) == (cpu, True, rank), "an update was lost"

    def check_running(self, keys):
        entries = [self._entry(key) for key in keys]
        running = Counter(map(id, entries))
        for entry in entries:
            assert running[id(entry)] <= (entry["max_running"] or 99), "too many of an array run"
