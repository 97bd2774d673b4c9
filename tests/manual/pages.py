"""Reads the manual: its pages, their examples and their links."""

import functools
import re
from dataclasses import dataclass
from pathlib import Path

from markdown_it import MarkdownIt

ROOT = Path(__file__).parents[2]
PAGES = ["README.md", *sorted(f"docs/{page.name}" for page in ROOT.glob("docs/*.md"))]


@dataclass(frozen=True)
class Example:
    """A fenced block. docs/developing.md explains the marks."""

    page: str
    line: int
    heading: str
    language: str
    code: str
    not_run: str | None
    source: str | None

    def __str__(self):
        return f"{self.page}:{self.line}"

    @property
    def runs(self):
        return self.not_run is None and self.source is None

    @property
    def file_name(self):
        """What the reader is to save it as."""
        named = re.match(r"(?:#|//) (\S+\.\w+)\n", self.code)
        return named and named[1]


@functools.cache
def tokens_of(page):
    return MarkdownIt("commonmark").enable("table").parse((ROOT / page).read_text())


def examples_of(page):
    examples, heading, before = [], "", None
    for token in tokens_of(page):
        if before and before.type == "heading_open":
            heading = token.content
        if token.type == "fence":
            comment = before.content if before and before.type == "html_block" else ""
            marks = dict(re.findall(r"<!-- (not run|from): (.+?) -->", comment))
            place = page, token.map[0] + 2, heading
            marked = marks.get("not run"), marks.get("from")
            examples.append(Example(*place, token.info, token.content, *marked))
        before = token
    return examples


def scripts_under(page, heading):
    return [x.code for x in examples_of(page) if x.heading == heading and x.language == "sh"]


def _spans_of(page):
    return [span for token in tokens_of(page) for span in token.children or []]


def inline_code_of(page):
    return [span.content for span in _spans_of(page) if span.type == "code_inline"]


def links_of(page):
    targets = (span.attrGet("href") or span.attrGet("src") for span in _spans_of(page))
    return [target for target in targets if target]


def anchors_of(page):
    """As GitHub makes them from the headings."""
    tokens, anchors = tokens_of(page), []
    for position, token in enumerate(tokens):
        if token.type == "heading_open":
            text = "".join(span.content for span in tokens[position + 1].children)
            anchor = first = re.sub(r"[^\w -]", "", text.lower()).replace(" ", "-")
            repeats = 0
            while anchor in anchors:
                repeats += 1
                anchor = f"{first}-{repeats}"
            anchors.append(anchor)
    return anchors
