"""Prints docs/codes.md from the catalogue."""

import textwrap

from dpctl.judge.catalogue import codes_by_command

HEAD = """# Codes

`dpctl doctor --explain CODE` prints the same text, for any command's code. A finding's own `next:` line is more exact,
as it knows the node, and its severity can differ from the usual one given here. A code with a time is reported only if
its fault [lasts that long](doctor.md#faults-that-pass).
"""


def codes_page() -> str:
    sections = [HEAD]
    for command, codes in codes_by_command().items():
        sections.append(f"## dpctl {command}\n")
        for each in sorted(codes):
            title = each.severity.capitalize() + (f", after {each.must_last} s" if each.must_last else "")
            paragraphs = (f"**{title}.** {each.means}", f"**What to do:** {each.remedy}")
            wrapped = (textwrap.fill(text, 120, break_on_hyphens=False) for text in paragraphs)
            sections.append("\n\n".join([f"### {each.code}", *wrapped]) + "\n")
    return "\n".join(sections)


if __name__ == "__main__":
    print(codes_page(), end="")
