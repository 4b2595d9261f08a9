"""`pointing import`."""

from pathlib import Path

from data_gen.importers import IMPORTERS, import_dataset
from data_gen.importers.skipped import Skipped
from data_gen.importers.source import Source
from data_gen.importers.summary import summarise
from pointing.cli.flags import CommandParser, positive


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
