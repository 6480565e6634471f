import hashlib
import socket
import threading
from dataclasses import replace
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path

import pytest

import srl_interp as si
from srl_interp.data.catalogue import SOURCES, Download, fetch

CONTENT = (Path(__file__).parents[1] / "fixtures" / "formats" / "sample.qa").read_bytes()


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        self.server.asked.append(self.path)
        self.send_response(404 if self.path == "/gone" else 200)
        if self.path != "/cut":
            self.send_header("Content-Length", str(len(CONTENT)))
        self.end_headers()
        self.wfile.write(CONTENT[:50] if self.path in ("/cut", "/broken") else CONTENT)

    def log_message(self, *args):
        pass


@pytest.fixture
def server(monkeypatch):
    monkeypatch.delenv("SRL_INTERP_DATA", raising=False)
    monkeypatch.setenv("NO_PROXY", "127.0.0.1")
    with HTTPServer(("127.0.0.1", 0), Handler) as running:
        running.asked = []
        threading.Thread(target=running.serve_forever, args=(0.01,), daemon=True).start()
        yield running
        running.shutdown()


def download(port, path):
    return Download("qasrl/a.qa", f"http://127.0.0.1:{port}{path}", hashlib.sha256(CONTENT).hexdigest())


def test_a_file_is_fetched_once_and_again_if_it_is_damaged(server):
    wanted = download(server.server_port, "/a.qa")
    assert fetch(wanted) == fetch(wanted) and len(server.asked) == 1
    fetch(wanted).write_bytes(b"damaged")
    assert fetch(wanted).read_bytes() == CONTENT


@pytest.mark.parametrize(
    ("path", "message"), [("/cut", "/cut arrived damaged"), ("/broken", "/broken failed"), ("/gone", "404")]
)
def test_a_bad_download_is_named_kept_nowhere_and_never_replaced(server, monkeypatch, tmp_path, path, message):
    monkeypatch.setitem(SOURCES, "qasrl", replace(SOURCES["qasrl"], downloads=(download(server.server_port, path),)))
    with pytest.raises(si.SrlInterpError, match=message):
        si.load_data("qasrl")
    assert not [file for file in tmp_path.rglob("*") if file.is_file()]


def test_the_default_corpus_needs_no_network_and_a_named_one_says_that_it_does(server, monkeypatch):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        monkeypatch.setitem(
            SOURCES, "qasrl", replace(SOURCES["qasrl"], downloads=(download(closed.getsockname()[1], "/"),))
        )
        with pytest.raises(si.SrlInterpError, match=r"Cannot reach.*SRL_INTERP_DATA"):
            si.load_data("qasrl")
        assert si.load_data("auto").name == "everyday"


def test_a_changed_file_in_the_data_folder_is_refused(server, monkeypatch, tmp_path):
    monkeypatch.setenv("SRL_INTERP_DATA", str(tmp_path))
    (tmp_path / "qasrl").mkdir()
    (tmp_path / "qasrl" / "a.qa").write_bytes(CONTENT[:-9])
    with pytest.raises(si.SrlInterpError, match=r"a.qa does not match its checksum"):
        fetch(download(server.server_port, "/a.qa"))
    assert not server.asked
