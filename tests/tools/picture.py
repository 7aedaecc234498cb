"""Draws the README's picture from what the demo prints on a terminal."""

import io
import re
import sys
from pathlib import Path

from rich.console import Console
from rich.text import Text

from tests.harness.running import Dpctl

if __name__ == "__main__":
    console = Console(record=True, width=80, file=io.StringIO())
    with Dpctl().terminal("--demo", "topology") as terminal:
        terminal.finish()
    console.print(Text("$ dpctl --demo topology", "bold"))
    console.print(Text.from_ansi(terminal.raw.decode().replace("\r\n", "\n").rstrip()))
    picture = console.export_svg(title="dpctl", unique_id="dpctl")
    # rich links a web font; the picture should not reach out to anything.
    picture = re.sub(r"@font-face \{.*?\}\s*", "", picture, flags=re.DOTALL)
    Path(sys.argv[1]).write_text(picture)
