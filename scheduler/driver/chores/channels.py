"""Where a message may go, and sending it: mail through the operator's server, and any other
service through Apprise."""

import logging
import re
import smtplib
import ssl
from dataclasses import dataclass, field
from email.message import EmailMessage
from email.utils import formatdate, make_msgid
from fnmatch import fnmatchcase
from typing import Any, NamedTuple
from urllib.parse import unquote

from ...model import FairqError, Problem, cause_of, invalid
from ...model.specs import check_length_of_url
from ...runtime.urls import split_url

TIMEOUT_SECONDS = 10
MOST_RECIPIENTS = 16
_ADDRESS = re.compile(r"(?:mailto:)?([\w.+'-]{1,64})(?:@([a-z0-9.-]{1,255}))?", re.ASCII | re.I)
# Those allowed in a URL. Others could read a server's file as a template, or name another host.
_PARAMETERS = "channel from name pass priority smtp tags thread to token topic user"
# These services' own webhook URLs have further ones, which are their signatures.
_OF_WEBHOOKS = {"gchat": " key", "workflow": " api-version pa sig sp sv"}
# A zero-width space keeps chat services from reading a mention, a link or code in a name.
_CHAT_MARKUP = re.compile(r"[@<`\]]|:(?=//)")


class Message(NamedTuple):
    """The `title` holds no user's text."""

    title: str
    lines: list[str]
    link: str

    @property
    def text(self) -> str:
        return "\n".join([*self.lines, "", self.link])


class Undelivered(Exception):
    """Its text never holds the address, which may have a secret in it."""

    def __init__(self, cause: str, is_final: bool = False) -> None:
        super().__init__(cause)
        self.is_final = is_final


@dataclass
class Channels:
    """`allowed` are patterns of SCHEME://HOST. A bare name is at the first of `mail_domains`."""

    mail_server: str | None = None
    mail_from: str | None = None
    mail_domains: list[str] = field(default_factory=list)
    allowed: list[str] = field(default_factory=list)

    def __post_init__(self) -> None:
        if len({bool(self.mail_server), bool(self.mail_from), bool(self.mail_domains)}) > 1:
            raise FairqError("give all of --mail-server, --mail-from and --mail-domain, or none")
        if not re.fullmatch(r"smtps?://(.*@)?[\w.-]+(:\d{1,5})?/?", self.mail_server or "smtp://x"):
            raise FairqError("--mail-server: expected smtp://HOST:PORT, or smtps://")
        if bad := [pattern for pattern in self.allowed if "://" not in pattern]:
            raise FairqError(f"--notify-allow: expected SCHEME://HOST, as slack://*, not {bad[0]}")
        if self.allowed:
            try:
                from apprise.plugins import url_to_dict
            except ModuleNotFoundError:
                raise FairqError("--notify-allow needs fairq's extra `notify`") from None
            logging.getLogger("apprise").propagate = False  # It would log users' addresses.
            url_to_dict("json://localhost")  # It loads its plugins, which takes a second.

    def check(self, to: str) -> None:
        check_length_of_url("notify", to)
        if "://" in to:
            self._service(to)
        else:
            self._address(to)

    def send(self, to: str, message: Message) -> None:
        """It blocks. The operator may have withdrawn an address since it was checked."""
        try:
            if "://" in to:
                self._send_to_service(to, message)
            else:
                self._send_mail(to, message)
        except Problem as problem:
            raise Undelivered(problem.detail, is_final=True) from None

    def _address(self, to: str) -> str:
        if not (match := _ADDRESS.fullmatch(to.strip())):
            raise invalid("notify", "expected one mail address, or a URL such as slack://...")
        if not self.mail_domains:
            raise _not_allowed("mail", "--mail-server")
        if "*" in (domain := (match[2] or self.mail_domains[0]).lower()):
            raise invalid("notify", f"give a whole address, not {match[1]}", "notify_not_allowed")
        if not any(fnmatchcase(domain, allowed.lower()) for allowed in self.mail_domains):
            raise _not_allowed(f"mail to {domain}", "--mail-domain")
        return f"{match[1]}@{domain}"

    def _send_mail(self, to: str, message: Message) -> None:
        address, server = self._address(to), split_url(self.mail_server or "")
        mail = EmailMessage()
        mail["From"], mail["To"], mail["Subject"] = self.mail_from, address, message.title
        mail["Date"], mail["Auto-Submitted"] = formatdate(), "auto-generated"
        mail["Message-ID"] = make_msgid(domain=server.hostname)
        mail.set_content(message.text, cte="quoted-printable")
        place, tls = (server.hostname or "", server.port or 0), ssl.create_default_context()
        try:
            with (
                smtplib.SMTP_SSL(*place, timeout=TIMEOUT_SECONDS, context=tls)
                if server.scheme == "smtps"
                else smtplib.SMTP(*place, timeout=TIMEOUT_SECONDS)
            ) as smtp:
                if server.username:
                    if server.scheme == "smtp":
                        smtp.starttls(context=tls)
                    smtp.login(unquote(server.username), unquote(server.password or ""))
                smtp.send_message(mail, to_addrs=[address])
        except smtplib.SMTPRecipientsRefused as refusal:
            [(code, _)] = refusal.recipients.values()
            raise Undelivered(
                f"the mail server refused the address ({code})", code >= 500
            ) from None
        except (OSError, ValueError) as error:
            raise Undelivered(f"the mail server: {cause_of(error)}") from None

    def _service(self, url: str) -> Any:
        """It goes by Apprise's own reading of the URL, since another might see another host."""
        if not self.allowed:
            raise _not_allowed("any service", "--notify-allow")
        from apprise import Apprise, AppriseAsset
        from apprise.plugins import url_to_dict

        if not (parts := url_to_dict(url := url.strip())):
            raise invalid("notify", "Apprise knows no such URL; for a plain webhook, write json://")
        self._check_place(parts["schema"], parts["host"], parts.get("port"))
        allowed = _PARAMETERS + _OF_WEBHOOKS.get(parts["schema"], "")
        if others := sorted(parts["qsd"].keys() - set(allowed.split())):
            raise invalid("notify", f"the URL may not have {others[0][:40]}=, only: {allowed}")
        if (service := Apprise.instantiate(url, AppriseAsset(http_redirects=False))) is None:
            raise invalid(
                "notify", f"that is no whole {parts['schema']}:// URL: see Apprise's docs"
            )
        if len(service) > MOST_RECIPIENTS:
            raise invalid("notify", f"a URL may have at most {MOST_RECIPIENTS} recipients")
        # Mail may have a relay, and ntfy takes a host that has no path for a topic of its cloud.
        in_cloud = parts["schema"].startswith("ntfy") and vars(service)["mode"] == "cloud"
        if other := getattr(service, "smtp_host", "ntfy.sh" if in_cloud else None):
            self._check_place(parts["schema"], other, parts.get("port"))
        return service

    def _check_place(self, scheme: str, host: str, port: int | None) -> None:
        place = f"{scheme}://{host}".lower()
        places = [place, f"{place}:{port}"] if port else [place]
        if not any(fnmatchcase(p, allowed.lower()) for p in places for allowed in self.allowed):
            raise _not_allowed(places[-1][:100], "--notify-allow")

    def _send_to_service(self, url: str, message: Message) -> None:
        from apprise import Apprise, NotifyFormat

        inert = [_CHAT_MARKUP.sub("\\g<0>\u200b", line) for line in message.lines]
        text = message._replace(lines=inert).text
        service = Apprise(self._service(url))
        with service.notify(text, message.title, body_format=NotifyFormat.TEXT) as result:
            if not result:
                said = re.search(r"error=(\d{3})\b", " ".join(e.message for e in result.logs()))
                raise Undelivered(
                    f"the service answered {said[1]}"
                    if said
                    else "the service failed, or could not be reached"
                )


def _not_allowed(what: str, flag: str) -> Problem:
    cause = f"the operator has not allowed {what}, which {flag} does"
    return invalid("notify", cause, "notify_not_allowed")
