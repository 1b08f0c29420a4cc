"""Limits on what a client may send. docs/api.md lists them."""

from typing import Final

BODY_BYTES: Final = 64 * 2**20
JOB_SPEC_BYTES: Final = 2 * 2**20
ENTRIES_PER_UPDATE: Final = 5_000_000
JOBS_PER_BATCH: Final = 10_000_000
LINES_PER_UPDATE: Final = 10_000
CHUNK_BYTES: Final = 4 * 2**20
UPLOAD_BYTES: Final = 2**30
PAGE_SIZE: Final = 1_000
WAIT_SECONDS: Final = 3_600
SECRET_CHARACTERS: Final = 16_384
SECRETS_PER_USER: Final = 256
FILE_BYTES: Final = 2**40
# It is sent to MySQL in hexadecimal, within a packet of 16 MiB.
STORED_CHUNK_BYTES: Final = 7 * 2**20
