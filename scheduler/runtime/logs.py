"""How servers and workers write their logs."""

import json
import logging
import re
from datetime import UTC, datetime

# Given to a logger as `extra`.
IDS = ("request", "batch", "instance", "user")


class _Text(logging.Formatter):
    def formatMessage(self, record: logging.LogRecord) -> str:
        ids = "".join(f" {name}={value}" for name in IDS if (value := vars(record).get(name)))
        line = f"{self.formatTime(record)} {record.levelname} {record.message}{ids}"
        return re.sub("[\x00-\x1f\x7f-\x9f]", lambda found: ascii(found[0])[1:-1], line)


class _Json(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        moment = datetime.fromtimestamp(record.created, UTC).isoformat(timespec="milliseconds")
        entry = {"time": moment, "level": record.levelname.lower(), "message": record.getMessage()}
        entry |= {name: value for name in IDS if (value := vars(record).get(name))}
        if record.exc_info:
            entry["traceback"] = self.formatException(record.exc_info)
        return json.dumps(entry)


def set_up_logs(as_json: bool, debug: bool) -> None:
    handler = logging.StreamHandler()
    handler.setFormatter(_Json() if as_json else _Text())
    logging.basicConfig(level=logging.WARNING, handlers=[handler])
    logging.getLogger("fairq").setLevel(logging.DEBUG if debug else logging.INFO)
