"""MkDocs hooks, which make a page for each topic and list the topics on the front page."""

import re

from mkdocs.config.defaults import MkDocsConfig
from mkdocs.structure.files import File, Files
from topics import TOPICS, Entry, pages

_PAGES = pages()
_SECTIONS = {name: [x for x in topics if x in _PAGES] for name, topics in TOPICS.items()}


def on_config(config: MkDocsConfig) -> None:
    for section, topics in _SECTIONS.items():
        links = [{topic: f"reference/{_file(topic)}"} for topic in topics]
        config.nav.append({f"Reference: {section}": links})


def on_files(files: Files, config: MkDocsConfig) -> None:
    for topic in _PAGES:
        files.append(File.generated(config, f"reference/{_file(topic)}", content=_page(topic)))


def on_page_markdown(markdown: str, **_: object) -> str:
    return markdown.replace("<!-- topics -->", _contents())


def _file(topic: str) -> str:
    return re.sub(r"\W+", "-", topic.lower()) + ".md"


def _links(entries: list[Entry], file: str = "") -> str:
    return " ".join(f"[`{x.name}`]({file}#{_anchor(x)})" for x in entries)


def _contents() -> str:
    lines = []
    for section, topics in _SECTIONS.items():
        lines += ["", f"## {section}", "", "| topic | names |", "| --- | --- |"]
        lines += [f"| [{x}]({_file(x)}) | {_links(_PAGES[x], _file(x))} |" for x in topics]
    return "\n".join(lines)


def _page(topic: str) -> str:
    index = _links([x for entry in _PAGES[topic] for x in (entry, *entry.members)])
    blocks = [f"# {topic}", f'<div class="names" markdown>\n{index}\n</div>']
    for entry in _PAGES[topic]:
        blocks += [_block(entry, 2), *(_block(x, 3) for x in entry.members)]
    return "\n\n".join(blocks)


def _block(entry: Entry, level: int) -> str:
    return f"{'#' * level} `{entry.name}` {{#{_anchor(entry)}}}\n\n::: {entry.path}"


def _anchor(entry: Entry) -> str:
    return entry.name.replace("[key]", "")
