"""EASY backfill on plain lists: the baseline for `fairq simulate`. Prints the mean wait."""

import gzip
import sys


def read(path):
    with (gzip.open if path.endswith(".gz") else open)(path, "rt") as lines:
        lines = list(lines)
    cores = next(int(line.split(":")[1]) for line in lines if line.startswith("; MaxProcs"))
    jobs = []
    for row in ([*map(float, line.split())] for line in lines if line.strip() and line[0] != ";"):
        width, limit = row[7] if row[7] > 0 else row[4], row[8] if row[8] > 0 else row[3]
        if row[3] >= 0 and 0 < width <= cores:
            jobs.append((row[1], min(row[3], limit), limit, width))
    return cores, sorted(jobs, key=lambda job: job[0])


def mean_wait(cores, jobs):
    future, queue, running, waited = jobs[::-1], [], [], 0
    while future or running:
        now = min([end for end, _, _ in running] + [job[0] for job in future[-1:]])
        running = [job for job in running if job[0] > now]
        while future and future[-1][0] <= now:
            queue.append(future.pop())
        free, left = cores - sum(width for _, _, width in running), []
        shadow = spare = None
        for job in queue:
            submitted, run, limit, width = job
            if width <= free and (not left or now + limit <= shadow or width <= spare):
                if left and now + limit > shadow:
                    spare -= width
                free -= width
                waited += now - submitted
                running.append((now + run, now + limit, width))
                continue
            if not left:
                shadow, spare = now, free - width
                for _, due, held in sorted(running, key=lambda job: job[1]):
                    if spare < 0 or due == shadow:
                        shadow, spare = due, spare + held
            left.append(job)
        queue = left
    return waited / len(jobs)


if __name__ == "__main__":
    print(mean_wait(*read(sys.argv[1])))
