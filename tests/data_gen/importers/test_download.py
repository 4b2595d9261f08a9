import asyncio
import hashlib
import threading
import time

import pytest

from data_gen.importers.hub import download
from data_gen.importers.hub.download import download_images, is_public

PRIVATE = "a private address (see --allow-private)"


def sha(data):
    return hashlib.sha256(data).hexdigest()


def fetch(urls, cache, allow_private=True):
    """`urls` gives the addresses of files by their content. Returns the losses in the same way."""
    lost = download_images({sha(data): found for data, found in urls.items()}, cache, 16, allow_private)
    return {data: lost[sha(data)] for data in urls if sha(data) in lost}


def test_a_rotten_set_ends_reports_its_losses_and_resumes(site, tmp_path, monkeypatch):
    monkeypatch.setattr(download, "ATTEMPT_TIMEOUT_SECONDS", 1.0)
    monkeypatch.setattr(download, "MAX_DOWNLOAD_BYTES", 1000)
    monkeypatch.setattr(download, "MAX_RETRY_DELAY_SECONDS", 0.05)
    replies = {
        "good": [b"good"],
        "moved": [(302, {"Location": site.add("new", b"moved")})],
        "busy": [(429, {"Retry-After": "3600"}), (503, {}), b"busy"],
        "gone": [(404, {}), b"gone"],
        "throttled": [(429, {})],
        "drip": [lambda visit: visit.drip(b"HTTP/1.0 200 OK\r\n\r\n"), b"drip"],
        "header-drip": [lambda visit: visit.drip(b"HTTP/1.0 200 OK\r\nServer: "), b"header-drip"],
        "page": [b"\n<!DOCTYPE html>Sold"],
        "changed": [b"another image"],
        "cut": [(200, {"Content-Length": 10})],
        "huge": [lambda visit: visit.drip(b"HTTP/1.0 200 OK\r\n\r\n" + bytes(2000))],
        "loop": [(302, {"Location": "/loop"})],
        "to-file": [(302, {"Location": (tmp_path / "x").as_uri()})],
    }
    urls = {name.encode(): [site.add(name, *pages)] for name, pages in replies.items()}
    urls[b"mirrored"] = [site.add("dead", (404, {})), site.add("mirror", b"mirrored")]
    urls[b"local"] = [(tmp_path / "x").as_uri()]
    passing = {b"gone": "HTTP 404", b"drip": "timed out", b"header-drip": "timed out"}
    lasting = {
        b"throttled": "HTTP 429",
        b"page": "a web page, not the image",
        b"changed": "wrong hash",
        b"cut": "the connection failed",
        b"huge": "over the limit of 1,000 bytes",
        b"loop": "too many redirects",
        b"to-file": "not an http or https address",
        b"local": "not an http or https address",
    }
    start = time.monotonic()
    assert fetch(urls, tmp_path) == passing | lasting
    assert time.monotonic() - start < 10
    assert {file.name for file in tmp_path.iterdir()} == set(map(sha, [b"good", b"moved", b"busy", b"mirrored"]))
    assert (site.visits["gone"], site.visits["throttled"]) == (1, download.MAX_ATTEMPTS)

    (tmp_path / sha(b"moved")).write_bytes(b"mov")
    assert fetch(urls, tmp_path) == lasting
    assert (site.visits["good"], site.visits["new"]) == (1, 2)
    assert all((tmp_path / sha(data)).read_bytes() == data for data in urls.keys() - lasting.keys())


def test_downloads_overlap_also_under_a_running_event_loop(site, tmp_path):
    together = threading.Barrier(4, timeout=5)

    def reply(visit):
        together.wait()
        visit.wfile.write(b"HTTP/1.0 200 OK\r\n\r\n" + visit.path[1:].encode())

    async def notebook_cell():
        return fetch({name.encode(): [site.add(name, reply)] for name in "abcd"}, tmp_path)

    assert asyncio.run(notebook_cell()) == {}


def test_loopback_is_refused_by_number_and_by_name(site, tmp_path):
    url = site.add("a", b"a")
    urls = {b"a": [url], b"b": [url.replace("127.0.0.1", "localhost")]}
    assert fetch(urls, tmp_path, allow_private=False) == {b"a": PRIVATE, b"b": PRIVATE}
    assert not site.visits


def test_the_target_of_a_redirect_is_checked_too(site, tmp_path, monkeypatch):
    verdicts = iter([True])
    monkeypatch.setattr(download, "is_public", lambda host: next(verdicts, False))
    url = site.add("outside", (302, {"Location": site.add("inside", b"a")}))
    assert fetch({b"a": [url]}, tmp_path, allow_private=False) == {b"a": PRIVATE}
    assert site.visits == {"outside": 1}


@pytest.mark.parametrize(
    ("hosts", "public"),
    [
        ("127.0.0.1 0.0.0.0 10.1.2.3 172.16.0.1 192.168.1.1 169.254.1.1 100.64.0.1 224.0.0.1", False),
        (":: ::1 fe80::1%eth0 fd00::1 fec0::1 ::ffff:10.0.0.1 64:ff9b::a00:1 2002:a00:1:: ::10.0.0.1", False),
        ("93.184.216.34 2606:2800:220:1::1 64:ff9b::5db8:d822", True),
    ],
)
def test_which_addresses_count_as_public(hosts, public):
    """Arithmetic on the numbers alone: nothing is looked up or connected to."""
    assert {is_public(host) for host in hosts.split()} == {public}
