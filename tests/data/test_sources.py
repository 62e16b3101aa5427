import functools
import http.server
import threading

import pytest

import hglib as hg
from hglib import store
from hglib.data import sources


def test_downloads_are_checked(tmp_path, monkeypatch):
    content = "question,answer\nQ,a\n"
    (tmp_path / "q.csv").write_text(content, encoding="utf-8")
    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=tmp_path)
    monkeypatch.setattr("pooch.os_cache", lambda name: tmp_path / "cache")
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    with http.server.HTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        url = f"http://127.0.0.1:{server.server_port}/q.csv"
        monkeypatch.setitem(sources.SOURCES, "bad", sources.Source(url, "", "0" * 64))
        monkeypatch.setitem(
            sources.SOURCES,
            "good",
            sources.Source(url, "", store.compute_file_digest(tmp_path / "q.csv")),
        )
        with pytest.raises(hg.HglibError, match=r"cannot download bad.*SHA256"):
            sources.fetch_source("bad")
        assert sources.fetch_source("good").read_text(encoding="utf-8") == content
        server.shutdown()
