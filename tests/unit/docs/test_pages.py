"""Links into the manual lead somewhere, the README lists its pages, and it names every setting."""

import re
from pathlib import Path
from urllib.parse import unquote, urlsplit

from ebbtide.config.settings import Settings

ROOT = Path(__file__).parents[3]
WRITTEN = {".py", ".proto", ".js", ".html", ".yml", ".yaml", ".conf", ".sql", ".txt", ".toml", ".md"}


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


def test_every_page_that_the_code_and_the_deployment_files_name_is_there():
    files = [ROOT / "docker-compose.yml", ROOT / "Makefile"]
    for folder in ("libs", "services", "scripts", "deploy", "proto", "tests"):
        files += [each for each in (ROOT / folder).rglob("*.*") if each.suffix in WRITTEN]
    links = {
        link
        for each in files
        for link in re.findall(r"\bdocs/[\w-]+\.md(?:#[\w-]+)?", each.read_text("utf-8"))
    }
    assert any("#" in link for link in links)
    assert [link for link in links if not resolves(ROOT / "README.md", link)] == []


def test_every_page_that_a_page_names_outside_a_link_is_there():
    text = "".join(page.read_text(encoding="utf-8") for page in (ROOT / "docs").glob("*.md"))
    assert [
        name for name in re.findall(r" ([a-z-]+\.md)\b", text) if not (ROOT / "docs" / name).exists()
    ] == []


def test_the_readme_lists_each_page_once():
    listed = re.findall(r"^\| \[[^]]+\]\((docs/[\w-]+\.md)\)", prose(ROOT / "README.md"), re.M)
    assert sorted(listed) == sorted(f"docs/{page.name}" for page in (ROOT / "docs").glob("*.md"))


def test_every_setting_has_a_row():
    first_cells = re.findall(r"^\|([^|]*)\|", prose(ROOT / "docs/settings.md"), re.M)
    listed = set(re.findall(r"`(\w+)`", " ".join(first_cells)))
    assert {name.upper() for name in Settings.model_fields} - listed == set()
