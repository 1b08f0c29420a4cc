"""Random batches, with what is known of each job."""


def random_batch(random, earlier=()):
    """Entries, and for each job its parents and its entry."""
    entries, jobs, named = [], list(earlier), {}
    for number, (_, entry) in enumerate(earlier, start=1):
        named.setdefault(entry["name"], []).append(number)
    for index in range(random.randint(1, 7)):
        name, count = f"n{len(earlier)}-{index * 2 // 3}", random.choice([1, 1, 2, 7, 7])
        choices = [*(other for other in named if other != name), *range(1, len(jobs) + 1)]
        after = random.sample(choices, min(len(choices), random.randint(0, 2)))
        entry = {
            "name": name,
            "count": count,
            "after": after,
            "cpu": random.choice([1, 1, 2, 0.001]),
            "memory": random.choice([None, "300Gi", "500Gi"]),
            "always_run": random.random() < 0.25,
            "preemptible": random.random() < 0.3,
            "timeout": random.choice([None, 1, 100]),
            "retries": random.choice([0, 0, 1]),
            "group": random.choice([None, "g", "g/h"]),
            "max_running": random.choice([None, None, 1, 2]),
            "max_attempts": random.choice([1, 3]),
        }
        entry["nodes"] = random.choice([1, 1, 1, 1, 2, 3])
        entry["run_on"] = random.choice(["all", "all", "first"])
        entry["avoid_instances"] = random.choice([[], [], [], ["w2"]])
        entry["gpus"] = random.choice([0, 0, 0, 0, 0.4, 0.5, 1])
        entry["resources"] = random.choice([None, None, None, {"licence": 1}])
        if entry["max_attempts"] > 1 and random.random() < 0.3:
            entry |= random.choice([{"memory": ["1Gi", "300Gi", "500Gi"]}, {"timeout": [1, 100]}])
        arrays = [
            other
            for other, ids in named.items()
            if other != name and len(ids) == count == jobs[ids[0] - 1][1]["count"]
        ]
        entry["after_each"] = random.sample(arrays, min(len(arrays), random.randint(0, 2)))
        parents = {job for parent in after for job in named.get(parent, [parent])}
        named.setdefault(name, []).extend(range(len(jobs) + 1, len(jobs) + count + 1))
        for rank in range(count):
            jobs.append((parents | {named[other][rank] for other in entry["after_each"]}, entry))
        entries.append(entry)
    return entries, jobs


def ancestors(jobs, number):
    found = set(jobs[number - 1][0])
    for earlier in range(number - 1, 0, -1):
        if earlier in found:
            found |= jobs[earlier - 1][0]
    return found
