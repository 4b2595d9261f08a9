"""`pointing import`."""

import math
from collections import Counter
from pathlib import Path

from data_gen.importers import IMPORTERS, import_dataset
from data_gen.importers.source import Skipped, Source
from pointing.cli.flags import CommandParser, positive
from pointing.console import format_table
from pointing.dataset import Dataset
from pointing.dataset.reading import format_split_table

MOST_LABELS = 30
MOST_BARS = 16
BAR_WIDTH = 40


def import_(argv: list[str]) -> None:
    parser = CommandParser("import", "Turn labelled photos, or a public set, into a dataset.", "BCCD --out data/cells")
    add = parser.add_argument
    add("path", metavar="PATH", help="the annotations, as a folder or one file, or a Hub name: allenai/pixmo-count")
    add("--out", type=Path, required=True, metavar="DIR", help="a new folder")
    add("--format", metavar="F", help=f"{', '.join(IMPORTERS)} (default: recognised from the path)")
    add("--images", type=Path, metavar="DIR", help="the images, if they are elsewhere; for PixMo, where downloads go")
    add(
        "--label",
        action="append",
        default=[],
        metavar="L",
        help="keep only this label (repeatable), or name objects that have none",
    )
    add("--counts", metavar="11-15", help="keep only the rows with these counts")
    add("--limit", type=positive, metavar="N", help="keep only the first N rows of each split")
    add("--skip-missing", action="store_true", help="leave out images that cannot be found")
    add(
        "--skip-invalid", action="store_true", help="leave out images that are unreadable or disagree with their labels"
    )
    add(
        "--workers",
        type=positive,
        default=Source.workers,
        metavar="N",
        help="downloads at a time (default: %(default)s)",
    )
    add("--allow-private", action="store_true", help="also download from private and loopback addresses")
    flags = vars(parser.read(argv))

    skipped = Skipped()
    dataset = import_dataset(flags.pop("path"), flags.pop("out"), labels=flags.pop("label"), skipped=skipped, **flags)
    print(summarise(dataset, skipped))


def summarise(dataset: Dataset, skipped: Skipped) -> str:
    """Images by split, objects by label, rows by count, and what was skipped by reason."""
    objects: Counter[str] = Counter()
    rows: Counter[int] = Counter()
    for split in dataset.splits:
        for example in dataset.examples(split, images=False):
            objects[example.query] += example.count
            rows[example.count] += 1
    left_out = "\n  ".join(["skipped", *skipped.lines()]) if skipped.counts else "nothing was skipped"
    return "\n\n".join([format_split_table(dataset), _label_table(objects), histogram(rows), left_out])


def histogram(rows: Counter[int]) -> str:
    """Rows by their count. Zero has its own bar, and a long tail shares the last one."""
    ordered = sorted(rows.elements())
    usual = ordered[math.ceil(0.98 * len(ordered)) - 1]
    first = min((count for count in rows if count), default=1)
    step = max(1, math.ceil((usual - first + 1) / MOST_BARS))
    starts = range(first, usual + 1, step)
    spans = [(0, 0)] * (0 in rows) + [(start, min(start + step - 1, usual)) for start in starts]
    spans += [(usual + 1, ordered[-1])] * (ordered[-1] > usual)
    heights = [sum(number for count, number in rows.items() if low <= count <= high) for low, high in spans]
    names = [str(low) if low == high else f"{low}-{high}" for low, high in spans]
    header, *lines = format_table([["count", "rows"], *zip(names, map(str, heights), strict=True)]).splitlines()
    bars = ["#" * math.ceil(BAR_WIDTH * height / max(heights)) for height in heights]
    return "\n".join([header, *(f"{line}  {bar}".rstrip() for line, bar in zip(lines, bars, strict=True))])


def _label_table(objects: Counter[str]) -> str:
    ranked = objects.most_common()
    table = [[label[:60], str(count)] for label, count in ranked[:MOST_LABELS]]
    if rest := ranked[MOST_LABELS:]:
        table.append([f"({len(rest)} more labels)", str(sum(count for _, count in rest))])
    return format_table([["label", "objects"], *table])
