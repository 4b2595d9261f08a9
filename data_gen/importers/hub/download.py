"""Downloading images from addresses that strangers wrote: in parallel, within bounds, and checked by their hashes.

A file is kept under its SHA-256, and only once it is whole, so a later run fetches just what is lacking.
"""

import asyncio
import hashlib
import ipaddress
import socket
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import aiohttp
from anyio.from_thread import start_blocking_portal

from pointing.atomic import atomic_output
from pointing.console import note, progress
from pointing.errors import UserError

MAX_DOWNLOAD_BYTES = 50_000_000
MAX_REDIRECTS = 5
MAX_ADDRESSES = 3
"""How many of one image's addresses are tried."""
ATTEMPTS = 3
ATTEMPT_SECONDS = 30.0
"""For the whole of one attempt, so that a server cannot hold it open by sending a byte now and then."""
PAUSE_SECONDS = 1.0
MAX_PAUSE_SECONDS = 20.0

_PRIVATE = "a private address (see --allow-private)"
_NAT64 = ipaddress.ip_network("64:ff9b::/96")


class _Lost(Exception):
    """`pause` is how many seconds to wait before another attempt, or None if that would be no use."""

    def __init__(self, reason: str, pause: float | None = None) -> None:
        self.reason, self.pause = reason, pause


def default_cache() -> Path:
    from huggingface_hub import cached_assets_path

    return cached_assets_path("pointing", namespace="images", subfolder="sha256")


def download_images(
    urls: Mapping[str, Sequence[str]], cache: Path, workers: int, allow_private: bool
) -> dict[str, str]:
    """Fetch the file of each hash from one of its addresses, as `cache / hash`. Returns why each lost one was lost."""
    if not cache.is_dir():
        raise UserError(f"{cache} is not a folder, so it cannot hold the downloads")
    lacking = [sha256 for sha256 in progress(urls, "check downloads", unit="images") if not _is_whole(cache / sha256)]
    note(f"{len(urls) - len(lacking)} of {len(urls)} images are already in {cache}")
    if not lacking:
        return {}
    # The portal's loop has its own thread, so this also works where a loop is running, as in a notebook.
    with start_blocking_portal() as portal:
        lost = portal.call(_download_all, {sha256: urls[sha256] for sha256 in lacking}, cache, workers, allow_private)
    return {sha256: lost[sha256] for sha256 in lacking if sha256 in lost}


def is_public(host: str) -> bool:
    """Whether a numeric address is on the open internet, and does not wrap an IPv4 address that is not."""
    address = ipaddress.ip_address(host)
    if isinstance(address, ipaddress.IPv6Address):
        translated = ipaddress.IPv4Address(address.packed[-4:]) if address in _NAT64 else None
        address = address.ipv4_mapped or address.sixtofour or translated or address
    site_local = isinstance(address, ipaddress.IPv6Address) and address.is_site_local
    return address.is_global and not (address.is_multicast or address.is_reserved or site_local)


def _public_socket(target: Any) -> socket.socket:
    """Every connection starts here, with the address that it will use: after redirects, and after the name look-up."""
    family, kind, protocol, _, (host, *_) = target
    if not is_public(host):
        raise PermissionError(_PRIVATE)
    return socket.socket(family, kind, protocol)


def _is_whole(file: Path) -> bool:
    return file.is_file() and hashlib.sha256(file.read_bytes()).hexdigest() == file.name


async def _download_all(
    urls: Mapping[str, Sequence[str]], cache: Path, workers: int, allow_private: bool
) -> dict[str, str]:
    lost: dict[str, str] = {}
    queue = iter(urls.items())
    session = aiohttp.ClientSession(
        connector=aiohttp.TCPConnector(limit=0, socket_factory=None if allow_private else _public_socket),
        timeout=aiohttp.ClientTimeout(total=ATTEMPT_SECONDS),
        cookie_jar=aiohttp.DummyCookieJar(),
        headers={"User-Agent": "pointing (dataset import)", "Accept-Encoding": "identity"},
    )

    async def work() -> None:
        for sha256, addresses in queue:
            if reason := await _download(session, addresses, cache / sha256):
                lost[sha256] = reason
            bar.update()

    with progress(None, "download", total=len(urls), unit="images") as bar:
        async with session:
            tasks = [asyncio.create_task(work()) for _ in range(min(workers, len(urls)))]
            try:
                await asyncio.gather(*tasks)
            finally:
                for task in tasks:
                    task.cancel()
    return lost


async def _download(session: aiohttp.ClientSession, addresses: Sequence[str], file: Path) -> str | None:
    """None on success, and else what went wrong with the first address."""
    reasons: dict[str, str] = {}
    for url in addresses[:MAX_ADDRESSES]:
        for attempt in range(1, ATTEMPTS + 1):
            try:
                data = await _fetch(session, url, file.name)
            except _Lost as loss:
                reasons[url] = loss.reason
                if loss.pause is None or attempt == ATTEMPTS:
                    break
                await asyncio.sleep(min(max(loss.pause, PAUSE_SECONDS * attempt), MAX_PAUSE_SECONDS))
            else:
                with atomic_output(file) as draft:
                    draft.write_bytes(data)
                return None
    return reasons[addresses[0]]


async def _fetch(session: aiohttp.ClientSession, url: str, sha256: str) -> bytearray:
    if not url.strip().lower().startswith(("http://", "https://")):
        raise _Lost("not an http or https address")
    try:
        async with session.get(url.strip(), max_redirects=MAX_REDIRECTS + 1) as response:
            data = await _read_body(response)
    except TimeoutError:
        raise _Lost("timed out") from None
    except aiohttp.TooManyRedirects:
        raise _Lost("too many redirects") from None
    except (aiohttp.NonHttpUrlClientError, aiohttp.InvalidURL):
        raise _Lost("not an http or https address") from None
    except aiohttp.ClientSSLError:
        raise _Lost("a TLS or certificate error") from None
    except aiohttp.ClientConnectorDNSError:
        raise _Lost("unknown host") from None
    except (aiohttp.ClientError, OSError, ValueError) as error:
        if _PRIVATE in str(error.__cause__):
            raise _Lost(_PRIVATE) from None
        raise _Lost("the connection failed", pause=0) from None
    if hashlib.sha256(data).hexdigest() != sha256:
        raise _Lost("a web page, not the image" if data[:200].lstrip().startswith(b"<") else "wrong hash")
    return data


async def _read_body(response: aiohttp.ClientResponse) -> bytearray:
    if response.status != 200:
        asked = response.headers.get("Retry-After", "")
        passing = response.status in (408, 429) or response.status >= 500
        raise _Lost(f"HTTP {response.status}", (float(asked) if asked.isdecimal() else 0) if passing else None)
    data = bytearray()
    async for chunk in response.content.iter_chunked(1 << 16):
        data += chunk
        if max(len(data), response.content_length or 0) > MAX_DOWNLOAD_BYTES:
            raise _Lost(f"over the limit of {MAX_DOWNLOAD_BYTES:,} bytes")
    return data
