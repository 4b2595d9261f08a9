"""The app's page in a real browser, and its API as a tab calls it."""

import csv
import json
import math
import re
import shutil
import subprocess
import sys
import threading
from contextlib import contextmanager
from dataclasses import replace

import httpx
import psutil
import pytest
from PIL import ExifTags, Image, ImageDraw
from playwright.sync_api import expect, sync_playwright

from data_gen.importers import import_dataset
from pointing import Pointer, UserError
from pointing.app.command import run_pointing
from pointing.app.project import Project
from pointing.app.server import build_server, listen
from pointing.images import ImageReader, decode_image
from tests.checkpoints import describe_checkpoint
from tests.mock_http import serving
from tests.samples import command, refusal

BROWSER = shutil.which("chromium") or shutil.which("google-chrome")
BROWSER_FLAGS = ["--disable-gpu", "--disable-quic", "--disable-background-networking", "--disable-component-update"]
MARKUP = "<img src=x onerror=document.title=1>"
SIDE = 112
DROP = """(target, [name, bytes]) => {
    const dataTransfer = new DataTransfer();
    dataTransfer.items.add(new File([new Uint8Array(bytes)], name));
    target.dispatchEvent(new DragEvent("drop", {dataTransfer, bubbles: true, cancelable: true}));
}"""


@pytest.fixture(scope="module")
def browser():
    if BROWSER is None:
        pytest.skip("needs Chromium on PATH")
    expect.set_options(timeout=30_000)
    with sync_playwright() as tool:
        yield tool.chromium.launch(executable_path=BROWSER, args=BROWSER_FLAGS)


@pytest.fixture
def page(browser):
    """Fails the test if the page asks another host for anything, has a script error, or takes text for markup."""
    with browser.new_page() as page:
        problems = []
        page.on("pageerror", lambda error: problems.append(error))
        is_outside = re.compile(r"^(?!http://127\.0\.0\.1:)")
        page.route(is_outside, lambda route: problems.append(route.request.url) or route.abort())
        yield page
        assert (problems, page.title(), page.locator("img").count()) == ([], "Pointing", 0)


@pytest.fixture
def folder(tmp_path):
    (tmp_path / "photos").mkdir()
    for name in "abc":
        Image.new("RGB", (SIDE, SIDE), "white").save(tmp_path / "photos" / f"{name}.png")
    return tmp_path / "photos"


class ChatServer:
    """Replies with two points, at (28, 28) and (84, 84) with confidences of 0.4 and 0.9, while `running` is set."""

    def __init__(self):
        self.tokens = [("1:(25.0, 25.0)", 0.4**2), (", 2:(75.0, 75.0)", 0.9**2), (". [2]", 1)]
        self.gives_logprobs, self.running = True, threading.Event()
        self.running.set()

    def __call__(self, path, headers, body):
        self.running.wait(60)
        choice = {"finish_reason": "stop", "message": {"content": "".join(token for token, _ in self.tokens)}}
        if self.gives_logprobs and json.loads(body).get("logprobs"):
            choice["logprobs"] = {"content": [{"token": token, "logprob": math.log(p)} for token, p in self.tokens]}
        return 200, {"choices": [choice]}


@pytest.fixture
def server(monkeypatch):
    monkeypatch.setenv("NO_PROXY", "127.0.0.1")
    with serving(chat := ChatServer()) as address:
        chat.url = f"{address}/v1"
        yield chat


@pytest.fixture
def cells(pretrained, server, tmp_path):
    """A served counter of two labels, with a threshold for each."""
    crops = {"scale": 1, "crop_size": SIDE, "object_sizes": {"RBC": 8, "WBC": 8}}
    settings = {"base_model": "org/vlm", "crops": crops, "min_confidence": {"RBC": 0.46, "WBC": 0.25}}
    return Pointer(
        describe_checkpoint(shutil.copytree(pretrained, tmp_path / "cells"), **settings), base_url=server.url
    )


@contextmanager
def running(folder, pointer=None):
    """Serves the app from this process, which is quicker than the command, and yields a client for its API."""
    with listen(0) as listener, Project(folder, Pointer, ImageReader()).opened(pointer) as project:
        app, address = build_server(project), f"http://127.0.0.1:{listener.getsockname()[1]}/"
        (thread := threading.Thread(target=app.run, args=[[listener]])).start()
        try:
            with httpx.Client(base_url=address, trust_env=False, timeout=60, verify=False) as client:
                yield client
        finally:
            app.should_exit = True
            thread.join()


@contextmanager
def app_command(*words):
    with subprocess.Popen([sys.executable, "-m", "pointing", "app", *words], stdout=subprocess.PIPE) as process:
        try:
            yield process, process.stdout.readline().decode().strip()
        finally:
            process.terminate()


def send(client, kind, name="a.png", points=(), labels=("dot",), **more):
    points = [{"x": x, "y": y, "label": labels[0]} for x, y in points]
    return client.post(
        "api/photo", json={"kind": kind, "name": name, "points": points, "view": {"labels": labels}} | more
    )


def on_screen(page, x, y):
    """Where a place in the photo is while the photo fits the canvas."""
    expect(page.locator("#region")).to_be_enabled()
    box = page.locator("canvas").bounding_box()
    scale = min(box["width"], box["height"]) / SIDE
    return box["x"] + box["width"] / 2 + (x - SIDE / 2) * scale, box["y"] + box["height"] / 2 + (y - SIDE / 2) * scale


def click(page, *places):
    for place in places:
        page.mouse.click(*on_screen(page, *place))


def drag(page, start, end):
    page.mouse.move(*on_screen(page, *start))
    page.mouse.down()
    page.mouse.move(*on_screen(page, *end))
    page.mouse.up()


def enter(page, field, text):
    page.get_by_label(field).fill(text)
    page.keyboard.press("Enter")


def expect_counts(page, *counts):
    expect(page.locator("#labels b")).to_have_text([str(count) for count in counts])


def downloaded(page, name):
    with page.expect_download() as download:
        page.get_by_role("button", name=name).click()
    return list(csv.reader(download.value.path().read_text().splitlines()))


def imported(folder):
    rows = import_dataset(folder, folder.with_name("data")).examples("train")
    return {row.id: sorted((round(it.x), round(it.y)) for it in row.objects) for row in rows}


def test_clicks_survive_a_reload_and_a_kill_and_are_imported(page, folder):
    (folder / "c.png").rename(folder / f"={MARKUP}.png")
    photos = {path: path.read_bytes() for path in folder.iterdir()}
    with app_command(folder) as (process, address):
        listening = [it.laddr.ip for it in psutil.Process(process.pid).net_connections() if it.status == "LISTEN"]
        assert listening == ["127.0.0.1"]
        page.goto(f"{address}#a.png")
        expect(page.locator("#hint")).to_contain_text("Type what you count")
        page.get_by_role("button", name="Train").click()
        expect(page.locator("#message")).to_contain_text("nothing to learn from yet")
        enter(page, "New label", f"+{MARKUP}")
        click(page, (20, 30), (60, 60), (90, 20), (60, 60), (20, 30))
        expect_counts(page, 1)
        page.keyboard.press("z")
        expect_counts(page, 2)
        # Zooming keeps the place under the mouse, and dragging moves the photo with it.
        page.mouse.move(*on_screen(page, 40, 80))
        page.mouse.wheel(0, -200)
        drag(page, (40, 80), (60, 70))
        click(page, (60 + 10 * math.exp(0.5), 70))
        page.keyboard.press("Enter")
        expect(page.locator("#name")).to_have_text("b.png")
        click(page, (10, 10), (100, 100))
        page.keyboard.press("r")
        drag(page, (50, 50), (2, 2))
        expect(page.get_by_text("Not done")).to_be_enabled()
        page.reload()
        expect_counts(page, 2)
        assert downloaded(page, "counts.csv") == [
            ["image", "source", "status", f"'+{MARKUP}"],
            [f"'={MARKUP}.png", "not counted", "ok", ""],
            ["a.png", "corrected", "ok", "3"],
            ["b.png", "not counted", "ok", ""],
        ]
        process.kill()
        expect(page.get_by_role("alert")).to_contain_text("not running")
    assert imported(folder) == {f"a/+{MARKUP}": [(20, 30), (50, 80), (90, 20)], f"b/+{MARKUP}": [(10, 10)]}
    assert {path: path.read_bytes() for path in photos} == photos


def test_a_models_points_become_labels_only_where_they_are_marked_done(page, folder, cells, server):
    with running(folder, cells) as client:
        page.goto(str(client.base_url))
        expect_counts(page, 1, 2)
        click(page, (28, 28), (50, 10))
        expect_counts(page, 2, 1)
        page.keyboard.press("Enter")
        expect(page.locator("#summary")).to_contain_text("1 of 3 done")
        expect_counts(page, 1, 2)
        page.keyboard.press("r")
        drag(page, (2, 2), (50, 50))
        # The last photo is the least certain: both its points are doubtful.
        server.tokens[1] = (server.tokens[1][0], 0.5**2)
        page.get_by_text("Count all photos").click()
        expect(page.locator("#message")).to_contain_text("All photos are counted")
        expect(page.locator("#photos span")).to_have_text(["c.png", "b.png", "a.png"])
        assert downloaded(page, "counts.csv")[1:] == [
            ["a.png", "corrected", "ok", "2", "1"],
            ["b.png", "partly corrected", "ok", "1", "2"],
            ["c.png", "model", "ok", "1", "2"],
        ]
    expected = {"a/RBC": [(50, 10), (84, 84)], "a/WBC": [(84, 84)], "b/RBC": [], "b/WBC": [(28, 28)]}
    assert imported(folder) == expected


def test_photo_done_opens_the_next_photo_though_the_list_is_sorted_again_meanwhile(page, folder, cells):
    held = []
    with running(folder, cells) as client:
        page.goto(str(client.base_url))
        expect_counts(page, 1, 2)
        # A refresh waits for the steps before it, so the one that the count caused must be over.
        for _ in range(2):
            page.wait_for_event("request", lambda it: it.url.endswith("status"))
        page.route("**/api/photo", lambda it: held.append(it) if '"done"' in it.request.post_data else it.continue_())
        page.locator("#done").click()
        while not held:
            page.wait_for_timeout(20)
        # The server has the step, and the page has the list in its new order, before the step's reply arrives.
        with page.expect_response(lambda it: it.url.endswith("photos") and it.json()[-1]["state"] == "done"):
            reply = held[0].fetch()
        page.wait_for_function("() => new Promise(requestAnimationFrame)")
        held[0].fulfill(response=reply)
        expect(page.locator("#name")).to_have_text("b.png")


def test_an_upload_is_counted_filtered_and_asked_about(page, folder, cells, server, tmp_path):
    (empty := tmp_path / "empty").mkdir()
    with running(empty, cells) as client:
        page.goto(str(client.base_url))
        expect(page.locator("#hint")).to_contain_text("Drop photos")
        page.locator("body").evaluate(DROP, [f"{MARKUP}.png", [1, 2, 3]])
        expect(page.get_by_role("alert")).to_contain_text(f"{MARKUP}.png is not an image")
        server.running.clear()
        page.locator("#files").set_input_files(folder / "a.png")
        expect(page.locator("#hint")).to_have_text("Counting...")
        expect(page.locator("#done")).to_be_disabled()
        enter(page, "New label", "rbc")
        enter(page, "New label", "dog")
        server.running.set()
        expect_counts(page, 1, 2, 2)
        expect(page.locator("#notes")).to_contain_text("not trained on the label 'dog', only on RBC, WBC")
        red, white = (page.get_by_label(f"Minimum confidence for {label}") for label in ("RBC", "WBC"))
        assert (red.input_value(), white.input_value()) == ("0.46", "0.25")
        red.fill("0")
        white.fill("1")
        page.get_by_label("Remove dog").click()
        expect_counts(page, 2, 0)
        assert [row[1:5] for row in downloaded(page, "points.csv")[1:]] == [
            ["RBC", "28.0", "28.0", "0.4"],
            ["RBC", "84.0", "84.0", "0.9"],
        ]
        # Another tab, and any other user of the pointer, still has the checkpoint's thresholds.
        assert send(client, "show", labels=["RBC", "WBC"]).json()["counts"] == [1, 2]
        assert cells.predict(folder / "a.png", "RBC")[0].answer == 1

    with running(empty, Pointer("counter", base_url=server.url)) as client:
        page.goto(str(client.base_url))
        expect_counts(page, 2)
        server.tokens[-1] = (f". [{MARKUP}]", 1)
        enter(page, "Question", "=What colour?")
        expect(page.locator("#answer")).to_have_text(MARKUP)
        assert [row[1] for row in downloaded(page, "points.csv")] == ["question", "'=What colour?", "'=What colour?"]
        enter(page, "Question", "")
        expect(page.locator("#labels b")).to_be_visible()
        expect_counts(page, 2)


@pytest.mark.parametrize(
    ("trace", "ending", "gives_logprobs", "count"),
    [("numbered", ". [2]", False, 2), ("numbered", ". [True]", True, True), ("direct", "[7]", True, 7)],
)
def test_replies_without_confident_points_are_not_filtered(trace, ending, gives_logprobs, count, server, folder):
    server.tokens, server.gives_logprobs = [*server.tokens[:2] * (trace != "direct"), (ending, 1)], gives_logprobs
    with running(folder, Pointer("counter", base_url=server.url, trace=trace)) as client:
        photo = send(client, "count", view={"labels": ["dot"], "thresholds": {"dot": 0.95}}).json()
    assert (repr(photo["counts"]), photo["adjustable"]) == (repr([count]), [])


def test_predictions_are_kept_until_their_photo_changes_and_give_way_to_the_users_points(folder, cells):
    with running(folder, cells) as client:
        for name in ("a.png", "b.png"):
            send(client, "count", name, labels=["WBC"])
        send(client, "add", points=[(29, 29)], labels=["WBC"])
    Image.new("RGB", (SIDE, SIDE)).save(folder / "b.png")
    with running(folder, cells) as client:
        kept, changed = (send(client, "show", name, labels=["WBC"]).json() for name in ("a.png", "b.png"))
    assert (kept["counts"], kept["suggested"], changed["counts"]) == ([2], [[84, 84, "WBC"]], [None])


def test_labels_are_counted_in_one_pass_which_an_unknown_one_does_not_stop(folder, cells, monkeypatch):
    from_scratch = cells.info.model_copy(update={"base_model": None})
    passes, answer = [], Pointer.answer
    monkeypatch.setattr(Pointer, "answer", lambda self, photos: passes.append(self) or answer(self, photos))
    with running(folder, cells.with_handle(replace(cells.handle, info=from_scratch))) as client:
        photo = send(client, "count", labels=["RBC", "dog", "WBC"]).json()
    assert (photo["counts"], len(passes)) == ([1, None, 2], 1)
    assert any("knows no other" in note for note in photo["notes"])


def test_simultaneous_clicks_of_several_tabs_are_all_saved(folder):
    with running(folder) as client:
        tabs = [threading.Thread(target=send, args=[client, "add", "a.png", [(x, 5)]]) for x in range(5, 105, 5)]
        for step in (threading.Thread.start, threading.Thread.join):
            list(map(step, tabs))
        with pytest.raises(UserError, match="another `pointing app`"), running(folder):
            pass
    assert len(json.loads((folder / "labels.jsonl").read_text())["points"]) == 20


@pytest.mark.parametrize("text", ['{"image": "a.png", "width": 112, "height": 112, "points": []}\n', "not JSON"])
def test_labels_that_the_app_did_not_write_are_never_overwritten(text, folder, capsys):
    with running(folder) as client:
        send(client, "add", points=[(5, 5)])
        (folder / "labels.jsonl").write_text(text)
        assert "does not overwrite" in send(client, "add", points=[(9, 9)]).text
    assert "does not overwrite" in refusal(capsys, command, "app", folder)
    assert (folder / "labels.jsonl").read_text() == text


def test_only_the_folders_photos_are_served_and_only_to_its_own_page(folder, tmp_path):
    outside = shutil.copy(folder / "a.png", tmp_path / "outside.png")
    (folder / "link.png").symlink_to(outside)
    (folder / "linked").symlink_to(tmp_path)
    with running(folder) as client:
        assert [it["name"] for it in client.post("api/photos", json={}).json()] == ["a.png", "b.png", "c.png"]
        (folder / "c.png").unlink()
        (folder / "c.png").symlink_to(outside)
        for name in ("../outside.png", str(outside), "link.png", "linked/outside.png", "c.png"):
            assert client.get("api/image", params={"name": name}).status_code == 400
        for headers, code in [({}, 200), ({"host": "example.org"}, 403), ({"origin": "http://example.org"}, 403)]:
            assert client.post("api/photos", json={}, headers=headers).status_code == code
        assert client.post("api/upload?name=../a.png", content=outside.read_bytes()).json() == "a-2.png"
        assert send(client, "add", points=[(SIDE + 1, 5)]).status_code == 400


@pytest.mark.parametrize("name", ["turned.jpg", "deep.tif"])
def test_a_photo_is_shown_as_it_is_imported(name, folder):
    picture, exif = Image.linear_gradient("L").resize((60, 40)), Image.Exif()
    exif[ExifTags.Base.Orientation] = 3
    picture.save(folder / "turned.jpg", exif=exif)
    picture.convert("I;16").save(folder / "deep.tif")
    with running(folder) as client:
        send(client, "done", name, [(10, 5)])
        shown = decode_image(client.get("api/image", params={"name": name}).content)
    [row] = import_dataset(folder, folder.with_name("data")).examples("train")
    assert (shown.tobytes(), row.objects[0].x, row.objects[0].y) == (decode_image(row.image).tobytes(), 10, 5)
    assert (shown.getpixel((0, 0)) > shown.getpixel((0, 39))) == (name == "turned.jpg")


def test_a_commands_error_is_given_in_its_own_words(tmp_path):
    with pytest.raises(UserError, match=r"^`pointing nothing` ended with code 2: .*invalid choice"):
        run_pointing(["nothing"], tmp_path / "log", threading.Event(), print)
    with pytest.raises(UserError, match=r"^--port must be at most 65535"):
        run_pointing(["app", tmp_path, "--port", 70000], tmp_path / "log", threading.Event(), print)


@pytest.mark.slow
def test_a_run_is_stopped_outlives_no_app_resumes_and_counts_every_photo(page, folder):
    places = {f"{number}.png": [(20 + 9 * number, 30), (80, 20 + 9 * number)] for number in range(6)}
    for name, dots in places.items():
        picture = Image.new("RGB", (SIDE, SIDE), "white")
        for dot in dots:
            ImageDraw.Draw(picture).circle(dot, 8, "red")
        picture.save(folder / name)
    words = folder, "--", "--architecture", "{backbone: null}", "--max_steps", "150", "--views", "1", "--scale", "1"
    message, patience = page.locator("#message"), {"timeout": 300_000}
    with app_command(*words) as (process, address):
        with httpx.Client(base_url=address, trust_env=False) as client:
            for name in list(places)[:5]:
                send(client, "done", name, places[name], region=[0, 0, 100, 90] if name < "2" else None)
        page.goto(address)
        page.get_by_role("button", name="Train").click()
        expect(message).to_contain_text(re.compile("Training: [1-9]"), **patience)
        page.get_by_role("button", name="Stop").click()
        expect(message).to_contain_text("Stopped. Resume", **patience)
        page.get_by_role("button", name="Resume").click()
        expect(message).to_contain_text("Training:", **patience)
        children = psutil.Process(process.pid).children(recursive=True)
        process.kill()
        assert children and not psutil.wait_procs(children, 60)[1]
    assert (folder / ".pointing/round-1/log.txt").read_text().count("stopped by SIGTERM and saved") == 2
    with app_command(*words) as (_, address):
        page.goto("about:blank")
        page.goto(address)
        page.get_by_role("button", name="Resume").click()
        expect(message).to_contain_text("least certain are at the top", **patience)
        assert [row[1] for row in downloaded(page, "counts.csv")[1:]].count("model") == 4
    with app_command(folder / ".pointing/round-1/run") as (_, address):
        page.goto(address)
        page.locator("#files").set_input_files(folder / "5.png")
        expect(page.locator("#labels b")).to_have_text(re.compile(r"\d+"))
        expect(page.get_by_role("button", name="Train")).to_be_hidden()
