"""A sweep: python with_hydra.py --multirun hydra/launcher=submitit_slurm +n=1,2,3"""

from pathlib import Path

import hydra


@hydra.main(version_base=None)
def square(settings):
    Path(f"square-{settings.n}").write_text(str(settings.n**2))


if __name__ == "__main__":
    square()
