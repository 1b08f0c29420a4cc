"""The types that every part shares."""

from .backoff import Backoff
from .clock import DAY_MS, HOUR_MS, format_time, now_ms
from .decoding import convert, decode, parse_field
from .errors import FairqError, Problem, WrongToken, cause_of, describe_error, invalid, not_found
from .keys import MAX_BATCH_ID, STRIDE, AttemptId, make_key, split_key
from .version import VERSION
