"""A released `fairq` that can be killed with work undone. Once a file of that name is in the
directory $LAG, it ends no `back-offs`, applies no `requests`, or moves only the first slice of
all `updates`."""

import os

from fairq.cli.main import main
from fairq.driver import driver, passes


def lags(work):
    return os.path.exists(f"{os.environ['LAG']}/{work}")


def unless_lagging(work, run):
    async def maybe_run(turn):
        return not lags(work) and await run(turn)

    return maybe_run


async def move_one_slice(turn):
    if not lags("updates"):
        await move_updated(turn)
    elif turn.cluster.updated_lines and passes.MOVES_PER_TURN > 1:
        passes.MOVES_PER_TURN = 1
        await move_updated(turn)


move_updated, passes.move_updated = getattr(passes, "move_updated", None), move_one_slice
passes.end_backoffs = unless_lagging("back-offs", passes.end_backoffs)
requests = getattr(driver, "dispatch", None) or driver.requests
requests.apply_pending = unless_lagging("requests", requests.apply_pending)
main()
