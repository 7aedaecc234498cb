import sys

from dpctl.cli.help import shared_options_text
from dpctl.render.output import write_text


def options() -> None:
    """Explain the options that the commands share."""
    from dpctl.cli.main import build_app

    root = build_app()
    write_text(sys.stdout, shared_options_text(root.context_class(root)))
