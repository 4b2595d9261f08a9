"""A Gradio page that counts one photo at a time. Labels and replies appear only in components that show plain text."""

import csv
import html
import tempfile
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import gradio as gr

from pointing.console import note
from pointing.errors import UserError
from pointing.images.files import MAX_IMAGE_BYTES
from pointing.inference.calibration import apply_threshold
from pointing.inference.pointer import Pointer
from pointing.inference.prediction import predict_files
from pointing.inference.prediction_folder import POINT_COLUMNS, POINTS_NAME, PredictedImage, point_rows
from pointing.reports.overlay import draw_labels, resize_longer_side
from pointing.text_files import as_csv_text

_SIDE = 1024


def serve_page(pointer: Pointer, port: int | None) -> None:
    """Serve the page on the loopback interface until the process is stopped."""
    with tempfile.TemporaryDirectory() as downloads:
        page = CountingPage(pointer, Path(downloads)).build()
        # System fonts, as the default theme would fetch its own from the web.
        theme = gr.themes.Base(font=["system-ui", "sans-serif"], font_mono=["ui-monospace", "monospace"])
        try:
            _, address, _ = page.launch(
                server_name="127.0.0.1",
                server_port=port,
                share=False,
                ssr_mode=False,
                mcp_server=False,
                enable_monitoring=False,
                max_file_size=MAX_IMAGE_BYTES,
                theme=theme,
                footer_links=[],
                quiet=True,
                prevent_thread_lock=True,
            )
        except OSError:
            raise UserError(f"port {port or 7860} is in use; choose another --port") from None
        print(address, flush=True)
        note("open that address in a browser; Ctrl-C stops the page")
        page.block_thread()


class CountingPage:
    """The model runs once for a photo and its labels. The slider then only filters the points."""

    def __init__(self, pointer: Pointer, downloads: Path) -> None:
        self._pointer, self._downloads = pointer, downloads
        trained = (pointer.info.min_confidence if pointer.info and pointer.tiling else None) or {}
        given = pointer.min_confidence
        self._thresholds = trained if given is None else {}
        self._start = given or (sum(trained.values()) / len(trained) if trained else 0)
        if self._thresholds or given:
            pointer.min_confidence = 0

    def build(self) -> Any:
        pointer = self._pointer
        with gr.Blocks(title="Pointing", analytics_enabled=False, delete_cache=(3600, 3600)) as page:
            gr.Markdown("# Pointing\nDrop a photo to count its objects.")
            predicted = gr.State()
            with gr.Row():
                with gr.Column(scale=2):
                    photo = gr.File(label="Photo", height=140)
                    labels = gr.Dropdown(
                        pointer.labels,
                        value=pointer.labels[:10],
                        label="Labels",
                        multiselect=True,
                        allow_custom_value=True,
                    )
                    own = gr.Checkbox(
                        bool(self._thresholds),
                        label="Use each label's threshold from training",
                        visible=bool(self._thresholds),
                    )
                    slider = gr.Slider(
                        0,
                        1,
                        round(self._start, 2),
                        step=0.01,
                        label="Minimum confidence",
                        visible=pointer.format.has_points,
                    )
                    counts = gr.Textbox(label="Counts", interactive=False)
                    download = gr.DownloadButton("Download CSV", interactive=False)
                with gr.Column(scale=3):
                    overlay = gr.Image(
                        label="Points", format="png", interactive=False, buttons=["download", "fullscreen"]
                    )
                    with gr.Accordion("The model's replies", open=False):
                        replies = gr.Textbox(show_label=False, interactive=False, max_lines=12)
            shown: dict[str, Any] = {
                "inputs": [predicted, own, slider],
                "outputs": [overlay, counts, replies, download],
            }
            gr.on(
                [photo.change, labels.change], self.predict, [photo, labels], predicted, show_progress_on=overlay
            ).then(self.show, **shown)
            slider.input(lambda: False, outputs=own)
            gr.on([slider.change, own.change], self.show, **shown, show_progress="hidden")
        return page

    def predict(self, path: str | None, labels: Sequence[str]) -> PredictedImage | None:
        if not (path and labels):
            return None
        try:
            [image] = predict_files(self._pointer, [Path(path)], labels)
        except UserError as error:
            # The message is rendered as HTML.
            gr.Warning(html.escape(str(error).replace(path, Path(path).name)))
            return None
        return replace(image, preview=resize_longer_side(image.preview or self._pointer.image_reader.read(path), _SIDE))

    def show(self, image: PredictedImage | None, use_own: bool, minimum: float) -> tuple[Any, str, str, Any]:
        if image is None or image.preview is None:
            return None, "", "", gr.DownloadButton(interactive=False)
        replies = dict(image.replies)
        for label, reply in replies.items():
            if (threshold := self._thresholds.get(label, minimum) if use_own else minimum) and reply.points:
                replies[label] = apply_threshold(reply, threshold)
        counts = [
            f"{label}: {reply.answer if reply.status == 'ok' else reply.status}" for label, reply in replies.items()
        ]
        texts = [f"{label}: {reply.text[:5000]}" for label, reply in image.replies.items()]
        table = Path(tempfile.mkdtemp(dir=self._downloads), POINTS_NAME)
        with table.open("w", newline="", encoding="utf-8") as file:
            csv.writer(file).writerows([POINT_COLUMNS, *point_rows(as_csv_text(image.path.name), replies)])
        overlay = draw_labels(image.preview, replies, _SIDE, image.size)
        return overlay, "\n".join(counts), "\n".join(texts), gr.DownloadButton(value=str(table), interactive=True)
