"""For mkdocs: a code block that names its file gets the name above it."""

import re


def on_page_markdown(markdown: str, **_: object) -> str:
    return re.sub(r"^```(\w+) (\S+)$", r"`\2`:\n\n```\1", markdown, flags=re.M)
