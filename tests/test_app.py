"""The page, in a real browser."""

import csv
import os
import re
import shutil
import subprocess
import sys

import psutil
import pytest
from playwright.sync_api import expect, sync_playwright

from pointing import Dataset

BROWSER = shutil.which("chromium") or shutil.which("google-chrome")
BROWSER_FLAGS = ["--disable-gpu", "--disable-quic", "--disable-background-networking", "--disable-component-update"]
MARKUP = "<img src=x onerror=document.title=1>"


@pytest.mark.skipif(BROWSER is None, reason="needs Chromium on PATH")
def test_a_photo_is_counted_filtered_and_downloaded_with_no_outside_request(trained_run, tmp_path):
    [_, two] = Dataset(trained_run / "data").examples("test_id", 2)
    (photo := tmp_path / "two.png").write_bytes(two.image)
    (broken := tmp_path / f"{MARKUP}.png").write_text("not an image")
    environment = os.environ | {"GRADIO_SERVER_NAME": "0.0.0.0", "GRADIO_TEMP_DIR": str(tmp_path / "gradio")}
    command = [sys.executable, "-m", "pointing", "app", trained_run]
    with (
        subprocess.Popen(command, stdout=subprocess.PIPE, text=True, env=environment) as server,
        sync_playwright() as tool,
    ):
        try:
            address, outside = server.stdout.readline().strip(), []
            listening = [one.laddr.ip for one in psutil.Process(server.pid).net_connections() if one.status == "LISTEN"]
            assert listening == ["127.0.0.1"]
            page = tool.chromium.launch(executable_path=BROWSER, args=BROWSER_FLAGS).new_page()
            page.route(
                lambda url: not url.startswith(address),
                lambda route: outside.append(route.request.url) or route.abort(),
            )
            page.goto(address)
            expect.set_options(timeout=60_000)
            counts = page.get_by_label("Counts")
            page.locator("input[type=file]").first.set_input_files(photo)
            expect(counts).to_have_value("objects: 2")
            with page.expect_download() as download:
                page.get_by_text("Download CSV").click()
            rows = list(csv.DictReader(download.value.path().read_text().splitlines()))
            assert [(row["image"], row["label"]) for row in rows] == [("two.png", "objects")] * 2

            page.get_by_label("number input for Minimum confidence").fill("1")
            expect(counts).to_have_value("objects: 0")
            page.get_by_label("Labels").fill(MARKUP)
            page.keyboard.press("Enter")
            expect(counts).to_have_value(re.compile(re.escape(MARKUP)))
            page.get_by_label("Clear").first.click()
            page.locator("input[type=file]").first.set_input_files(broken)
            expect(page.get_by_text("is not an image")).to_be_visible()
            assert (page.title(), page.locator("img[src=x]").count(), outside) == ("Pointing", 0, [])
        finally:
            server.terminate()
