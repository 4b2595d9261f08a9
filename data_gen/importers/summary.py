"""What an import says when it ends."""

import math
from collections import Counter

from data_gen.importers.skipped import Skipped
from pointing.console import format_table
from pointing.dataset import Dataset
from pointing.dataset.reading import format_split_table

MOST_LABELS = 30
MOST_BARS = 16
BAR_WIDTH = 40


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
