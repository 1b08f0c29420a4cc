"""The types that every part shares. Only those are named here that are quick to import."""

from typing import Any

from .clock import DAY_MS, HOUR_MS, Backoff, format_minute, format_time, now_ms
from .errors import FairqError, Problem, WrongToken, cause_of, describe_error, invalid, not_found
from .keys import MAX_BATCH_ID, STRIDE, AttemptId, make_key, split_key
from .version import VERSION

Json = dict[str, Any]
