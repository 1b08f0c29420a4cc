"""Encrypts the credentials in what users submit, before any of it is stored: secrets, exported
variables, and the URLs of notifications and callbacks.

A sealed spec keeps the names in `exported`, with `HIDDEN` for each value. The values are together
under the name `SEALED`, which no variable can have. A sealed URL keeps its scheme.
"""

import os
from base64 import urlsafe_b64decode, urlsafe_b64encode
from collections.abc import Callable, Generator
from functools import lru_cache

import msgspec
from cryptography.exceptions import InvalidTag
from cryptography.hazmat.primitives.ciphers.aead import AESGCM
from msgspec import Raw
from msgspec.structs import replace

from ..model import Problem
from ..model.specs import BatchSpec, JobSpec
from ..model.variables import HIDDEN, OTHER_KEY, SEALED, is_private

NONCE_BYTES = 12
# The marks of what is sealed. JSON escapes the quotes within a string, so no text has the first.
_IN_A_SPEC, _OF_AN_UPLOAD, _IN_A_URL = b',"":"', b"\0", "://sealed."

_decode_spec, _encode = msgspec.json.Decoder(JobSpec).decode, msgspec.json.Encoder().encode

Steps = Generator[None, None, None]


class Seals:
    def __init__(self, key: bytes) -> None:
        self._cipher = AESGCM(key)
        # The jobs of a batch mostly have the same variables.
        self._sealed_values = lru_cache(maxsize=1)(self._seal_text)
        self._opened_values = lru_cache(maxsize=8)(self._open_text)

    def seal(self, content: bytes, bound_to: str) -> bytes:
        nonce = os.urandom(NONCE_BYTES)
        return nonce + self._cipher.encrypt(nonce, content, bound_to.encode())

    def open(self, sealed: bytes, bound_to: str) -> bytes:
        nonce, rest = sealed[:NONCE_BYTES], sealed[NONCE_BYTES:]
        try:
            return self._cipher.decrypt(nonce, rest, bound_to.encode())
        except InvalidTag:
            raise Problem(409, "other_key", f"its {bound_to} {OTHER_KEY}") from None

    def _seal_text(self, text: str, what: str) -> str:
        return urlsafe_b64encode(self.seal(text.encode(), what)).decode()

    def _open_text(self, sealed: str, what: str) -> str:
        return self.open(urlsafe_b64decode(sealed), what).decode()

    def seal_job(self, job: JobSpec) -> JobSpec:
        """Gives the same object if there is nothing to seal."""
        exported = job.exported or {}
        if SEALED in exported or not (names := [*filter(is_private, exported)]):
            return job
        sealed = self._sealed_values("\0".join([exported[name] for name in names]), "variables")
        return replace(job, exported=exported | dict.fromkeys(names, HIDDEN) | {SEALED: sealed})

    def seal_spec(self, spec: bytes) -> bytes:
        return _encode(self.seal_job(_decode_spec(spec))) if b'"exported"' in spec else spec

    def open_spec(self, spec: bytes) -> bytes:
        if not is_sealed(spec):
            return spec
        job = _decode_spec(spec)
        exported = job.exported or {}
        if SEALED not in exported:
            return spec
        values = self._opened_values(exported.pop(SEALED), "variables").split("\0")
        exported.update(zip([*filter(is_private, exported)], values, strict=True))
        return _encode(job)

    def open_if_ours(self, spec: bytes) -> bytes:
        """A spec that was stored under another key stays sealed, and a worker refuses to run it."""
        try:
            return self.open_spec(spec)
        except Problem:
            return spec

    def seal_url(self, to: str) -> str:
        """A mail address stays as it is."""
        scheme, is_url, _ = to.partition("://")
        return f"{scheme}{_IN_A_URL}{self._seal_text(to, 'URLs')}" if is_url else to

    def open_url(self, to: str) -> str:
        return self._open_text(to.partition(_IN_A_URL)[2], "URLs") if is_sealed_url(to) else to

    def seal_upload(self, jobs: bytes) -> bytes:
        has_any = b'"exported"' in jobs and not jobs.startswith(_OF_AN_UPLOAD)
        return _OF_AN_UPLOAD + self.seal(jobs, "variables") if has_any else jobs

    def open_upload(self, jobs: bytes) -> bytes:
        return self.open(jobs[1:], "variables") if jobs.startswith(_OF_AN_UPLOAD) else jobs

    def seal_batch(self, spec: BatchSpec) -> Steps:
        return change_credentials(spec, self.seal_spec, self.seal_url)

    def open_batch(self, spec: BatchSpec) -> Steps:
        return change_credentials(spec, self.open_spec, self.open_url)


def is_sealed(spec: bytes) -> bool:
    return spec.find(_IN_A_SPEC) >= 0  # `in` first tries it as a number, which is slower.


def is_sealed_url(to: str) -> bool:
    """After its mark a sealed URL has one long word, without the dots or slashes of a real one."""
    _, found, rest = to.partition(_IN_A_URL)
    return bool(found) and len(rest) > 40 and not {".", "/"}.intersection(rest)


def with_names_only(spec: bytes) -> bytes:
    """A sealed spec, as anyone but its owner sees it."""
    if not is_sealed(spec):
        return spec
    job = _decode_spec(spec)
    (job.exported or {}).pop(SEALED, None)
    return _encode(job)


def change_urls(spec: BatchSpec, change: Callable[[str], str]) -> None:
    spec.callback = spec.callback and change(spec.callback)
    spec.notify = tuple(replace(notice, to=change(notice.to)) for notice in spec.notify)


def change_credentials(
    spec: BatchSpec, of_job: Callable[[bytes], bytes], of_url: Callable[[str], str]
) -> Steps:
    change_urls(spec, of_url)
    for index, job in enumerate(spec.jobs):
        spec.jobs[index] = Raw(of_job(bytes(job)))
        yield
