"""The manual's links lead somewhere, and it names every setting."""

import re
from pathlib import Path
from urllib.parse import unquote, urlsplit

from ebbtide.config.settings import Settings

ROOT = Path(__file__).parents[3]


def prose(page):
    return re.sub(r"^```.*?^```", "", page.read_text(encoding="utf-8"), flags=re.M | re.S)


def anchors(page):
    """As GitHub makes them: a repeated heading gets -1, -2 and so on."""
    headings = re.findall(r"^#+ (.*)", prose(page), re.M)
    slugs = [re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings]
    return {f"{slug}-{slugs[:n].count(slug)}" if slug in slugs[:n] else slug for n, slug in enumerate(slugs)}


def resolves(page, link):
    path, _, anchor = unquote(link).partition("#")
    target = page.parent / path if path else page
    return target.exists() and (not anchor or anchor in anchors(target))


def test_every_relative_link_and_anchor_resolves():
    links = [
        (page, inline or defined)
        for page in (ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md")))
        for inline, defined in re.findall(r"\]\(\s*([^)\s]+)|^\[[^]]+\]: +(\S+)", prose(page), re.M)
        if not urlsplit(inline or defined).scheme
    ]
    assert any("#" in link for _, link in links)
    assert [f"{page.name}: {link}" for page, link in links if not resolves(page, link)] == []


def test_every_setting_has_a_row():
    first_cells = re.findall(r"^\|([^|]*)\|", prose(ROOT / "docs/settings.md"), re.M)
    listed = set(re.findall(r"`(\w+)`", " ".join(first_cells)))
    assert {name.upper() for name in Settings.model_fields} - listed == set()
