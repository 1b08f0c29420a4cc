"""Messages by mail and to chat services."""

import json
import socket
import ssl
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
from aiosmtpd.smtp import AuthResult

from fairq.cli.commands.submit import add_fields, from_file
from fairq.driver.chores.channels import Channels, Message, Undelivered
from fairq.model import Problem
from fairq.model.requests import CancelBatch

from ..support.certificates import self_signed
from ..support.mail import mail_server
from ..support.waiting import until

NAME = "é\r\nBcc: x@evil.example <!channel> @all [a](http://b)"
HELLO = Message("title", ["text"], "http://link")


@pytest.fixture
def inbox():
    with mail_server() as made:
        yield made


@pytest.fixture
def chat():
    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            posts.append(
                (self.path, json.loads(self.rfile.read(int(self.headers["Content-Length"]))))
            )
            self.send_response(307 if self.path == "/moved" else 200)
            self.send_header("Location", "/elsewhere")
            self.end_headers()

        def log_message(self, *_):
            pass

    posts = []
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield f"json://127.0.0.1:{server.server_port}", posts
        server.shutdown()


def fates(api, batch):
    notices = api.get(f"/batches/{batch}/notifications")["notify"]
    return [[(m["event"], m["state"]) for m in notice["messages"]] for notice in notices]


def test_the_first_failure_and_the_end_are_told_through_a_crash(deployment, inbox, chat, tmp_path):
    url, posts = chat
    flags = (*inbox.flags, "--notify-allow", url, "--public-url", "https://lab.example/fairq")
    deployment.start_server(*flags).start_worker()
    ann, inbox.answer = deployment.user("ann"), "451 later"
    batch = ann.submit(
        {"command": "exit 3", "count": 12, "name": NAME, "attributes": {"row": "S1"}},
        {"command": f"until [ -e {tmp_path}/go ]; do sleep 0.05; done"},
        notify=[{"to": "ann"}, {"to": f"{url}/secret", "on": "end"}, {"to": "b", "on": "success"}],
        name=NAME,
    )
    until(lambda: "(451)" in ann.send("GET", f"/batches/{batch}/notifications").body.decode())
    deployment.server.kill()
    deployment.server.wait()
    inbox.answer = "250 OK"
    deployment.start_server(*flags)
    until(lambda: inbox)
    (tmp_path / "go").touch()
    until(
        lambda: fates(ann, batch) == [[("failure", "sent"), ("end", "sent")], [("end", "sent")], []]
    )

    told = [(mail["Subject"], mail.recipients, mail["Bcc"]) for mail in inbox]
    news = (f"fairq: batch {batch} {what}" for what in ("has a failed job", "failed"))
    assert told == [(subject, ["ann@lab.example"], None) for subject in news]
    text, link = inbox[1].get_content(), f"https://lab.example/fairq/batches/{batch}"
    for part in (r"1.1 é\r\nBcc", "(S1): exit code 3", "and 2 more", "1 Success, 12 Failed", link):
        assert part in text
    [(path, post)] = posts
    assert (path, post["message"].endswith(link)) == ("/secret", True)
    assert [
        markup for markup in ("<!", "@all", "](", "http://b") if markup in post["message"]
    ] == []
    shown = deployment.cli("show", batch).stdout + deployment.server.output.read_text()
    assert ("json://..." in shown, "/secret" in shown) == (True, False)


@pytest.mark.sqlite_only
def test_the_flag_a_retry_and_slurms_mail(deployment, inbox, tmp_path):
    admin = deployment.start_server(*inbox.flags).admin
    deployment.start_worker()
    deployment.cli("submit", "--wait", "--notify", "a@lab.example", "false")
    deployment.cli("retry", 1, check=True)
    directives = "#SBATCH --mail-type=BEGIN,fail --mail-user=b@{}"
    for domain in ("lab.example", "other.example"):
        (script := tmp_path / "job").write_text(f"#!/bin/sh\n{directives.format(domain)}\n")
        submitted = deployment.cli("submit", "--wait", script, check=True)
    assert "no mail will be sent: the operator has not allowed mail to other" in submitted.stderr
    once = [[("failure", "told with the end"), ("end", "sent")]]
    until(
        lambda: [fates(admin, n) for n in (1, 2, 3, 4)] == [once, once, [[("start", "sent")]], []]
    )
    assert sorted(mail["Subject"][7:] for mail in inbox) == [
        *("batch 1 failed", "batch 2 failed", "batch 3 has started")
    ]


async def test_what_is_owed(rig):
    async def owed(batch):
        rows = await rig.database.read("notifications_about", about=str(batch))
        return [(row.number, row.event) for row in rows]

    notify = [{"to": "a", "on": on} for on in ("start", "failure", "success", "end")]
    cancelled = await rig.submit({}, notify=notify, held=True)
    await rig.ask(CancelBatch(cancelled, False))
    empty, good, worker = (
        await rig.submit(notify=notify),
        await rig.submit({}, notify=notify),
        rig.worker(1),
    )
    await rig.settle()
    assert await owed(good) == [(0, "start")]
    worker.end_all()
    await rig.settle()
    assert await owed(good) == [(0, "start"), (2, "end"), (3, "end")]
    assert (await owed(cancelled), await owed(empty)) == ([(1, "failure"), (3, "end")], [])
    rig.now += 1
    await rig.tidy(batches=0)
    assert await owed(good) == []


@pytest.mark.parametrize(
    "to",
    [
        "a@evil.example",
        "a@lab.example.evil.example",
        "a@lab.example, b@evil.example",
        "a@lab.example\nBcc: b@evil.example",
        "a%evil.example@lab.example",
        "json://evil.example/",
        "json://chat.example@evil.example/",
        "json://chat.example:22/",
        "jsons://chat.example:8065/",
        "json://chat.example:8065/?redirect=yes",
        "json://chat.example:8065/?+Host=other",
        "slack://T1/B2/c3?template=/etc/passwd",
        "mailto://mail.example?smtp=evil.example&from=a@b.example",
        "ntfy://chat.example",
        "https://chat.example:8065/hook",
        "syslog://",
        "slack://T1/B2/c3/" + "/".join(f"#c{n}" for n in range(17)),
    ],
)
def test_only_what_the_operator_allows(to):
    allowed = [
        "json://chat.example:8065",
        "slack://*",
        "mailto://mail.example",
        "ntfy://chat.example",
    ]
    channels = Channels("smtp://127.0.0.1:1", "f@lab.example", ["lab.example"], allowed)
    for good in (
        "mailto:o'neil@LAB.example",
        "json://chat.example:8065/x",
        "ntfy://chat.example/t",
    ):
        channels.check(good)
    with pytest.raises(Problem, match=r"^notify: "):
        channels.check(to)


def test_a_redirect_is_not_followed(chat):
    url, posts = chat
    with pytest.raises(Undelivered, match="answered 307"):
        Channels(allowed=[url]).send(f"{url}/moved", HELLO)
    assert [path for path, _ in posts] == ["/moved"]


def test_a_login_goes_only_over_tls_that_is_trusted(tmp_path, monkeypatch):
    cert, key = self_signed(tmp_path)
    (tls := ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)).load_cert_chain(cert, key)

    def check(server, session, envelope, mechanism, login):
        return AuthResult(success=login.password in (b"p@ss", b"p/s#@s"))

    with mail_server(tls_context=tls, auth_required=True, authenticator=check) as inbox:
        channels = Channels(f"smtp://me:p%40ss@127.0.0.1:{inbox.port}", "f@x", ["lab.example"])
        with pytest.raises(Undelivered, match="certificate verify failed"):
            channels.send("a", HELLO)
        monkeypatch.setenv("SSL_CERT_FILE", str(cert))
        channels.send("a", HELLO)
        Channels(f"smtp://me:p/s#@s@127.0.0.1:{inbox.port}", "f@x", ["lab.example"]).send(
            "a", HELLO
        )
        inbox.answer = "550 unknown"
        with pytest.raises(Undelivered) as refusal:
            channels.send("b", HELLO)
    assert (len(inbox), refusal.value.is_final) == (2, True)


@pytest.mark.sqlite_only
def test_a_receiver_that_never_ends_holds_up_only_its_own_user(deployment, inbox):
    with socket.create_server(("127.0.0.1", 0)) as silent:
        url = f"json://127.0.0.1:{silent.getsockname()[1]}"
        admin = deployment.start_server(*inbox.flags, "--notify-allow", url).admin
        deployment.start_worker()
        for _ in range(40):
            admin.wait(last := admin.submit({"command": "true"}, notify=[{"to": url}]))
        ann = deployment.user("ann")
        ann.wait(done := ann.submit({"command": "true"}))
        ann.submit({"command": "true"}, resume=done, notify=[{"to": "ann"}])
        assert until(lambda: inbox)[0]["Subject"].endswith("succeeded")
        [notice] = admin.get(f"/batches/{last}/notifications")["notify"]
        assert notice["messages"][0]["tries"] == 0


@pytest.mark.parametrize("written", ["a", "[a]", "{to: [a]}", "[{to: a, on: end}]"])
def test_a_file_names_people_as_they_would_be_typed(written, tmp_path):
    (file := tmp_path / "batch.yaml").write_text(f"notify: {written}\njobs: []")
    add_fields(batch := from_file(file, {}, None), {"notify": [{"to": "b"}]})
    assert [notice["to"] for notice in batch["notify"]] == ["a", "b"]


@pytest.mark.parametrize(
    "url",
    [
        "https://chat.googleapis.com/v1/spaces/AAAA/messages?key=abc&token=def",
        f"https://prod-12.westeurope.logic.azure.com:443/workflows/{'0a' * 16}/triggers/manual"
        "/paths/invoke?api-version=2016-06-01&sp=%2Ftriggers%2Fmanual%2Frun&sv=1.0&sig=abc",
    ],
)
def test_a_chats_own_webhook_is_taken_as_it_was_copied(url):
    channels = Channels(allowed=["gchat://*", "workflow://*.logic.azure.com"])
    channels.check(url)
    with pytest.raises(Problem, match="may not have template="):
        channels.check(f"{url}&template=/etc/passwd")
