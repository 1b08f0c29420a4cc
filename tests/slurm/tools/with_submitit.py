"""An array, a failure, a cancel, tasks on two nodes, and a timeout with its checkpoint."""

import time
from pathlib import Path

import submitit


def wait_for(name):
    while not Path(name).exists():
        time.sleep(0.1)


def square(number):
    Path("started").touch()
    wait_for("restarted")
    return number**2


def place():
    environment = submitit.JobEnvironment()
    return environment.global_rank, environment.num_tasks, len(environment.hostnames)


class Training:
    def __call__(self, resumed=False):
        if not resumed:
            wait_for("never")
        return "resumed from its checkpoint"

    def checkpoint(self, *_):
        return submitit.helpers.DelayedSubmission(self, resumed=True)


def executor(**parameters):
    made = submitit.AutoExecutor("logs")
    made.update_parameters(**{"timeout_min": 5, "mem_gb": 1} | parameters)
    return made


assert executor().cluster == "slurm"
squares = executor(slurm_array_parallelism=2).map_array(square, range(4))
training = executor(timeout_min=1, slurm_signal_delay_s=48).submit(Training())
failing, endless = executor().submit(divmod, 1, 0), executor().submit(wait_for, "never")
print([job.result() for job in squares])
print(executor(nodes=2).submit(place).results())
print("ZeroDivisionError" in str(failing.exception()))
print(training.result())
endless.cancel()  # It ignores SIGTERM, so it is still ending when its state is read.
print(*(job.get_info("force")["State"] for job in (endless, squares[0], failing)), sep="\n")
