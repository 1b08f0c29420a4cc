"""--mail-type and --mail-user, as a batch's `notify`."""

from ..client.transport import Json, Transport
from ..model import Problem
from .finding import own_login
from .job_options import invalid
from .options import Options, listed
from .talking import say, warn_ignored

_EVENTS = {
    "BEGIN": ["start"],
    "END": ["end"],
    "FAIL": ["failure"],
    "ALL": ["start", "end"],
    "NONE": [],
}
_IGNORED = """ARRAY_TASKS INVALID_DEPEND REQUEUE STAGE_OUT TIME_LIMIT TIME_LIMIT_50 TIME_LIMIT_80
    TIME_LIMIT_90"""


def fields_for(options: Options, server: Transport) -> Json:
    """As under Slurm, a job runs even if its mail cannot be sent."""
    types = [name.strip().upper() for name in listed(options, "mail-type")]
    ignored = [name for name in types if name not in _EVENTS]
    if types and not {*_EVENTS, *_IGNORED.split()}.intersection(types):
        raise invalid("mail-type")
    warn_ignored([f"--mail-type={name}" for name in ignored])
    if not (events := sorted({event for name in types for event in _EVENTS.get(name, ())})):
        return {}
    fields = {
        "notify": [{"to": to, "on": events} for to in listed(options, "mail-user") or [own_login()]]
    }
    try:
        server.change("POST", "/batches/check", fields)
    except Problem as problem:
        if problem.detail.startswith("notify"):
            say(f"warning: no mail will be sent: {problem.detail.partition(': ')[2]}")
            return {}
        # Any other refusal is of the batch as a whole, and comes again when it is submitted.
    return fields
