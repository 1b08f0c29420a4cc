"""The batches that the benchmarks submit, each as (user number, encoded body)."""

import msgspec

MEBIBYTE = 2**20
TRUE = {"command": ["true"]}


def job(number, **more):
    """No two are alike, so each is parsed, stored, read back and sent in full."""
    return {"command": ["true", str(number)], **more}


def batches(jobs, users, count=None, fields=lambda number: {}):
    count = count or users
    size = jobs // count
    return [
        (n % users, body([job(i, **fields(i)) for i in range(n * size, (n + 1) * size)]))
        for n in range(count)
    ]


def different_memory(number):
    """From 64 MiB to 4 GiB, scattered, and never the same twice."""
    return {"memory": f"{64 * MEBIBYTE + number * 2_654_435_761 % (4032 * MEBIBYTE)}B"}


def different_cores(number):
    """From 1 core to 16, scattered, and never the same twice."""
    return {"cpu": f"{1000 + number * 7919 % 15_000}m"}


def layered(jobs, users, width):
    """One graph for each user. A job depends on two jobs of the layer before."""

    def parents(index):
        layer, place = divmod(index, width)
        before = (layer - 1) * width + 1
        return {"after": [before + place, before + (place + 1) % width]} if layer else {}

    graph = body([job(index, **parents(index)) for index in range(jobs // users)])
    return [(user, graph) for user in range(users)]


def body(jobs):
    return msgspec.json.encode({"jobs": jobs})
