"""URLs that have a password in them, as people type them: with `/`, `#` or `@` left as they are."""

import re
from urllib.parse import SplitResult, quote, urlsplit

_LOGIN = re.compile(r"(?<=://)(?P<user>[^\s:/@]*):(?P<password>\S*)@")
# A port and a path are no password, as in `https://host:5000/image@sha256:...`.
_IN_TEXT = re.compile(r"(?<=://)(?P<user>[^\s:/@\[]*):(?!\d{1,5}/)\S*@")


def split_url(url: str) -> SplitResult:
    """For a server's address, where all up to the last `@` is the login."""
    return urlsplit(_LOGIN.sub(lambda m: f"{m['user']}:{quote(m['password'], safe='%')}@", url))


def without_login(url: str) -> str:
    return re.sub(r"^(\w+://)?.*@", lambda found: found[1] or "", url)


def hide_passwords(text: str) -> str:
    return _IN_TEXT.sub(r"\g<user>:***@", text)
