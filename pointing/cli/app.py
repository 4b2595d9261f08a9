"""`pointing app`."""

from pointing.cli.flags import CommandParser, positive
from pointing.cli.model_flags import add_model_flags, load_pointer
from pointing.errors import UserError, import_extra


def app(argv: list[str]) -> None:
    parser = CommandParser("app", "Count photos in a web page that only this machine can reach.", "runs/cells")
    add_model_flags(parser)
    parser.add_argument("--port", type=positive, metavar="N", help="default: the first free one from 7860")
    flags = parser.read(argv)

    if (flags.port or 0) > 65535:
        raise UserError(f"--port must be at most 65535, not {flags.port}")
    import_extra("gradio", "app", "pointing app")
    from pointing.app import serve_page

    serve_page(load_pointer(flags.model, flags), flags.port)
