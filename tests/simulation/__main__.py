"""python -m tests.simulation COUNT [FIRST]: runs that many seeds, and names any that fails."""

import asyncio
import logging
import sys
import tempfile
import traceback
from multiprocessing import get_context

from .seeds import live


def run(seed):
    logging.disable()
    with tempfile.TemporaryDirectory(dir="/dev/shm") as directory:
        try:
            return seed, len(asyncio.run(live(seed, f"sqlite://{directory}/fairq.db"))), None
        except Exception:  # noqa: BLE001 (it is printed, with its seed)
            return seed, 0, traceback.format_exc()


def main(count, first=0):
    jobs = 0
    with get_context("fork").Pool() as pool:  # Other ways cannot find `run` in `__main__`.
        for seed, n_jobs, failure in pool.imap(run, range(first, first + count)):
            if failure:
                sys.exit(
                    f"{failure}\nSeed {seed} fails. Again: python -m tests.simulation 1 {seed}"
                )
            jobs += n_jobs
            if (seed + 1) % 1000 == 0:
                print(f"up to seed {seed:,}: {jobs:,} jobs", flush=True)
    print(f"{count:,} seeds, {jobs:,} jobs: every check held")


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
