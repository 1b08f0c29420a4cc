"""A released `fairq` that stops two of its passes once the file $LAG exists: no back-off ends, and
the sweep of an update moves only its first slice. So it can be killed with that work undone."""

import os

from fairq.cli.main import main
from fairq.driver import passes

end_backoffs, move_updated = passes.end_backoffs, getattr(passes, "move_updated", None)


async def end_no_backoff(turn):
    if not os.path.exists(os.environ["LAG"]):
        await end_backoffs(turn)


async def move_one_slice(turn):
    if not os.path.exists(os.environ["LAG"]):
        await move_updated(turn)
    elif turn.cluster.updated_lines and passes.MOVES_PER_TURN > 1:
        passes.MOVES_PER_TURN = 1
        await move_updated(turn)


passes.end_backoffs, passes.move_updated = end_no_backoff, move_one_slice
main()
