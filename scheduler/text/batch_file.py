"""Reads a batch, or a pool's settings, from JSON or YAML."""

import json
from collections import Counter
from pathlib import Path
from typing import Any

from msgspec import Raw, Struct

from ..model import FairqError
from ..model.settings import PoolSettings
from ..model.specs import BatchSpec, JobSpec
from .reading import error_in, read_text


class _BatchFile(BatchSpec):
    jobs: list[JobSpec] = []  # type: ignore[assignment]


class _PoolFile(PoolSettings):
    name: str = ""


def read_settings(path: Path) -> dict[str, Any]:
    if isinstance(settings := _read(path, _PoolFile), dict):
        return settings
    raise FairqError(f"{path}: expected a mapping of settings")


def read_batch(path: Path) -> dict[str, Any]:
    batch = _read(path, _BatchFile)
    if not isinstance(batch, dict) or not isinstance(batch.get("jobs"), list):
        raise FairqError(f"{path}: expected a mapping with a list under `jobs`")
    return batch


def _read(path: Path, kind: type[Struct]) -> Any:
    """JSON is tried first, whatever the file is called, so it means the same as over HTTP."""
    text = read_text(path)
    try:
        try:
            return json.loads(
                text,
                object_pairs_hook=_without_duplicate_keys,
                parse_float=_as_written,
                parse_constant=str,
            )
        except json.JSONDecodeError as error:
            if path.suffix.lower() == ".json":
                raise ValueError(
                    f"line {error.lineno}: this is not valid JSON: {error.msg}"
                ) from None
        from .yaml_text import read_yaml

        return read_yaml(text, kind)
    except RecursionError:
        raise FairqError(f"{path}: it is nested too deeply, or contains itself") from None
    except ValueError as error:
        raise error_in(path, error) from None


def _as_written(number: str) -> Raw:
    return Raw(number.encode())


def _without_duplicate_keys(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    if len(mapping := dict(pairs)) < len(pairs):
        [(key, _)] = Counter(key for key, _ in pairs).most_common(1)
        raise ValueError(f"the key {key} is given twice")
    return mapping
