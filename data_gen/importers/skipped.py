"""A tally of what an import leaves out."""

from collections import Counter


class Skipped:
    """Reasons read on from a number, as in `3 images: missing`. Each keeps its first case, to show where to look."""

    def __init__(self) -> None:
        self.counts: Counter[str] = Counter()
        self._first: dict[str, str] = {}

    def add(self, reason: str, case: object = "", count: int = 1) -> None:
        if count:
            self.counts[reason] += count
            # A case may quote a stranger's file, which should not get to write control codes to the terminal.
            self._first.setdefault(reason, "".join(filter(str.isprintable, str(case)))[:200])

    def lines(self) -> list[str]:
        width = len(str(max(self.counts.values(), default=0)))
        return [
            f"{count:{width}} {reason}" + (f" (first: {self._first[reason]})" if self._first[reason] else "")
            for reason, count in self.counts.most_common()
        ]
