"""Prints docs/codes.md from the catalogue."""

import textwrap

from dpctl.judge.catalogue import codes_by_command

HEAD = """# Codes

`dpctl doctor --explain CODE` also says what to do about each. A finding's severity can differ from the usual one given
here. A code with a time is reported only if its fault [lasts that long](commands.md#doctor).
"""


def codes_page() -> str:
    sections = [HEAD]
    for command, codes in codes_by_command().items():
        rows = []
        for each in sorted(codes):
            title = each.severity + (f", after {each.must_last} s" if each.must_last else "")
            row = f"- `{each.code}` ({title}): {each.means}"
            rows.append(textwrap.fill(row, 120, subsequent_indent="  ", break_on_hyphens=False))
        sections += [f"## dpctl {command}\n", "\n".join(rows) + "\n"]
    return "\n".join(sections)


if __name__ == "__main__":
    print(codes_page(), end="")
