"""Inputs from web and FTP servers."""

import gzip
import os
import sys
import threading
from collections import Counter
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from fairq.model.specs import Transfer
from fairq.storage import copier

from ..support.processes import Deployment
from ..support.trees import read_tree, write_tree
from ..support.waiting import free_port, listens, until

LARGE, PACKED = os.urandom(10 << 20), gzip.compress(b"archive")


class Site(BaseHTTPRequestHandler):
    """It knows nothing of ranges."""

    def do_GET(self):
        self.server.calls[self.path] += 1
        is_first, name = self.server.calls[self.path] == 1, self.path[1:]
        status = int(name) if name.isdigit() else 503 if name == "busy" and is_first else 200
        body = {"a.tar.gz": PACKED, "who": str(self.headers["Authorization"]).encode()}.get(
            name, LARGE
        )
        self.send_response(status)
        self.send_header("Content-Length", str(len(body := body * (status == 200))))
        if name == "a.tar.gz":
            self.send_header("Content-Encoding", "gzip")
        self.end_headers()
        self.wfile.write(
            body[:1000] if name == "cut" or (name == "cut-once" and is_first) else body
        )

    def log_message(self, *_):
        pass


@pytest.fixture
def site(monkeypatch):
    monkeypatch.setattr(copier, "RETRY_DELAYS", (0, 0))
    with ThreadingHTTPServer(("127.0.0.1", 0), Site) as server:
        server.calls, server.address = Counter(), f"127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        yield server
        server.shutdown()


def fetch(url, to):
    [report] = copier.copy([Transfer(url, str(to))], {})
    return [(error.code, error.detail) for error in report.errors]


@pytest.mark.parametrize("name", ["large", "busy", "cut-once", "two words é?a=%2F", "a.tar.gz"])
def test_a_file_comes_whole_and_as_it_was_sent(site, tmp_path, name):
    assert fetch(f"http://{site.address}/{name}", tmp_path / "file") == []
    assert (tmp_path / "file").read_bytes() == (PACKED if name == "a.tar.gz" else LARGE)


def test_a_password_in_the_url_is_sent(site, tmp_path):
    fetch(f"http://a:b%40@{site.address}/who", tmp_path / "file")
    assert (tmp_path / "file").read_text() == "Basic YTpiQA=="


@pytest.mark.parametrize(
    ("name", "code", "said", "tries"),
    [
        ("404", "not_found", "no such file", 1),
        ("403", "denied", "403 Forbidden", 1),
        ("503", "failed", "503 Service Unavailable", 3),
        ("202", "failed", "202 Accepted", 3),
        ("cut", "failed", "after 1000 of", 3),
    ],
)
def test_each_failure_has_its_own_words(site, tmp_path, name, code, said, tries):
    [(found, detail)] = fetch(f"http://{site.address}/{name}", tmp_path / "file")
    assert (found, said in detail, site.calls[f"/{name}"], os.listdir(tmp_path)) == (
        code,
        True,
        tries,
        [],
    )


def test_a_server_that_is_not_there(site, tmp_path):
    assert fetch("http://127.0.0.1:1/a", tmp_path / "a") == [("failed", "Connection refused")]


def test_ftp(tmp_path):
    write_tree(
        tmp_path / "served/genome",
        files := {
            "chr 1.fa": LARGE,
            "more/empty": b"",
            ".a": b"1",
            ".a?v=2": b"2",
            "chr%201.fa": b"3",
        },
    )
    with Deployment(tmp_path) as processes:
        flags = ("-i", "127.0.0.1", "-p", port := free_port(), "-d", tmp_path / "served")
        processes.spawn(sys.executable, "-m", "pyftpdlib", *flags)
        until(lambda: listens(port))
        url = f"ftp://127.0.0.1:{port}/genome"
        assert fetch(url, tmp_path / "all") == fetch(f"{url}/chr%201.fa", tmp_path / "one") == []
        assert fetch(f"{url}/none", tmp_path / "none")[0][0] == "not_found"
        assert "can only be read" in fetch(str(tmp_path / "one"), f"{url}/new")[0][1]
    assert (read_tree(tmp_path / "all"), (tmp_path / "one").read_bytes()) == (files, LARGE)
