"""A sweep of a Python function: python3 examples/sweep/sweep.py

The workers need neither this folder nor numpy. One setting raises, and the widest model runs out of
memory, and so is run again with more.
"""

from concurrent.futures import as_completed
from pathlib import Path

from model import fit

import fairq

SETTINGS = [(8, 0.1), (64, 0.1), (64, 0.0), (512, 0.1)]

here = Path(__file__).parent
with fairq.Executor(memory=["128Mi", "1Gi"], workdir=here, requirements=["numpy"]) as pool:
    futures = {pool.submit(fit, *setting): setting for setting in SETTINGS}
    for future in as_completed(futures):
        try:
            outcome = f"error {future.result():.3f}"
        except ValueError as error:
            outcome = f"failed: {error}"
        print("{} features, penalty {}:".format(*futures[future]), outcome)
print(f"see what it used with: fairq jobs {pool.batch_id} --usage")
