"""The manual's examples work, and what it names exists.

A block's language says what is done with it:

    python      executed, with one namespace for each page, and a check that it defines must pass. If its first line
                is a comment that names a file, the commands find it under that name
    toml        read by the real reader, which the file name on its first line chooses
    sh          run, in the order of PAGES
    sh no-run   too slow, or needs a device: only parsed by the real command line
"""

import os
import pkgutil
import re
import shlex
import tomllib
from importlib.metadata import EntryPoint
from pathlib import Path

import pytest
import typer
from commands import records_in
from markdown_it import MarkdownIt
from typer.testing import CliRunner

from edge_cts.cli import app
from edge_cts.conformance import catalogue
from edge_cts.conformance.harness.adapters import adapter_named
from edge_cts.conformance.harness.checks.rules import all_checks, is_rule
from edge_cts.conformance.harness.checks.running import check_here
from edge_cts.conformance.known_defects.expectations import read_expectations
from edge_cts.reference.precision import PRECISIONS
from edge_cts.reports.certification.manifest import parse_manifest
from edge_cts.reports.certification.own_profile import parse_own_profile

ROOT = Path(__file__).parents[1]
DOCS = ROOT / "docs"
PAGES = [ROOT / "README.md", *sorted(DOCS.glob("*.md")), *sorted(DOCS.glob("*/*.md"))]
TOKENS = {page: MarkdownIt().enable("table").parse(page.read_text(encoding="utf-8")) for page in PAGES}
COMMANDS = typer.main.get_command(app).commands


def blocks(*languages, pages=PAGES):
    return [
        token.content for page in pages for token in TOKENS[page] if token.type == "fence" and token.info in languages
    ]


def inline(kind, pages=PAGES):
    return [child for page in pages for token in TOKENS[page] for child in token.children or () if child.type == kind]


def in_code_spans(pattern):
    return {found for span in inline("code_inline") for found in re.findall(pattern, span.content)}


def file_name(block):
    named = re.match(r"# (\S+\.\w+)\n", block)
    return named and named[1]


def command_lines(*languages):
    """Of edge-cts and pytest, as lists of words, without a redirection."""
    for block in blocks(*languages):
        for line in re.split(r"\n|&&", block.replace("\\\n", "")):
            words = shlex.split(line.partition(" > ")[0], comments=True)
            if words[:1] in (["edge-cts"], ["pytest"]):
                yield words


def pytest_options(arguments):
    """As pytest and the plugin read them. Nothing is collected."""

    class Reader:
        options = None

        @pytest.hookimpl(tryfirst=True)
        def pytest_cmdline_main(self, config):
            self.options = config.option
            return 0

    alone = ["-c", os.devnull, "--noconftest", "-s", "-p", "edge_cts.conformance.plugin"]
    reader = Reader()
    assert pytest.main([*alone, *arguments], plugins=[reader]) == 0
    return reader.options


def spellings(option):
    """Of --flag/--no-flag, the one that is not the default."""
    return option.secondary_opts if option.secondary_opts and option.default else option.opts


def page_id(page):
    return str(page.relative_to(ROOT))


@pytest.fixture
def folder(tmp_path, monkeypatch):
    """The current folder, with the files that the manual shows."""
    for block in filter(file_name, blocks("python", "toml")):
        (tmp_path / file_name(block)).write_text(block, encoding="utf-8")
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setenv("EDGE_CTS_CACHE", str(tmp_path / "cache"))
    return tmp_path


def test_no_block_escapes_these_tests():
    languages = {token.info for tokens in TOKENS.values() for token in tokens if token.type in ("fence", "code_block")}
    assert languages == {"python", "toml", "sh", "sh no-run"}


@pytest.mark.parametrize("page", [page for page in PAGES if blocks("python", pages=[page])], ids=page_id)
def test_python_examples_run(page):
    names = {"__name__": page.stem}
    for block in blocks("python", pages=[page]):
        exec(compile(block, page.name, "exec", dont_inherit=True), names)
    for rule in (function() for function in names.values() if is_rule(function)):
        for implementation in rule.implementations:
            assert check_here(rule, implementation, adapter_named(rule.row.backend), seed=0).verdict == "pass"


def test_toml_examples_are_read(folder):
    assert sorted(map(file_name, blocks("toml"))) == ["camera.toml", "known.toml", "manifest.toml", "pyproject.toml"]
    assert read_expectations(folder / "known.toml")[0].ceiling
    assert parse_manifest("manifest.toml", (folder / "manifest.toml").read_bytes()).waiver
    assert parse_own_profile("camera.toml", (folder / "camera.toml").read_bytes()).own_precisions
    groups = tomllib.loads((folder / "pyproject.toml").read_text())["project"]["entry-points"]
    for entry in (EntryPoint(name, value, group) for group in groups for name, value in groups[group].items()):
        assert f"class {entry.attr}(" in (folder / f"{entry.module}.py").read_text()


def test_quick_commands_succeed(folder):
    for _, command, *arguments in command_lines("sh"):
        here = ["--in-process"] if command in ("check", "run") else []  # starting a backend would cost the most
        done = CliRunner().invoke(app, [command, *arguments, *here], catch_exceptions=False)
        assert done.exit_code == 0, done.output
    assert records_in(folder / "out")["model"]["verdict"] == "pass"
    assert records_in(folder / "acme")["acme/wide-conv"]["verdict"] == "pass"


@pytest.mark.parametrize("words", list(command_lines("sh no-run")), ids=" ".join)
def test_slow_commands_are_accepted_and_select_something(words, folder):
    if words[0] == "edge-cts" and words[1] != "run":
        COMMANDS[words[1]].make_context(words[1], words[2:])
        return
    options = pytest_options(words[2:])
    backends = ",".join(options.backend or ()).split(",")
    yours = {f"--{name.replace('_', '-')}": value for name, value in vars(options).items() if isinstance(value, list)}
    for keyword in filter(None, options.keyword.split(" or ")):
        checks = (check for check in all_checks(yours) if not options.backend or check.row.backend in backends)
        assert any(keyword in check.label and check.row.level in ("smoke", options.level) for check in checks), keyword


def test_named_cases_exist():
    lines = command_lines("sh", "sh no-run")
    named = {
        words[at + 1] for words in lines for at, word in enumerate(words) if word in ("--case", "reduce", "lowering")
    }
    assert {name for name in named if not name.endswith(".py")} <= {case.id for case in catalogue.cases()}


def test_the_sizes_of_the_levels_are_right():
    levels = [case.level for case in catalogue.cases() if case.applies_to(PRECISIONS["fp32"])]
    smoke, standard = levels.count("smoke"), len(levels) - levels.count("full")
    assert f"{smoke} smoke, {standard:,} standard and {len(levels):,} full" in (DOCS / "measurements.md").read_text()
    assert f"standard level has {standard:,} cases" in (ROOT / "README.md").read_text()


def test_the_manual_names_every_option_and_no_other():
    typed = {name for command in COMMANDS.values() for option in command.params for name in spellings(option)}
    typed = {name for name in typed if name.startswith("--")}
    named = in_code_spans(r"(?<!\S)--[a-z-]+")
    shown = {word for words in command_lines("sh", "sh no-run") for word in words}
    assert typed <= named | shown
    of_others = {"--junitxml", "--collect-only", "--every"}  # pytest's, and a measuring script's
    assert {name[2:].replace("-", "_") for name in named - typed - of_others} <= set(vars(pytest_options([])))


@pytest.mark.parametrize("name", sorted(in_code_spans(r"\bedge_cts(?:\.\w+)+") - {"edge_cts.backends"}))
def test_named_python_objects_exist(name):
    pkgutil.resolve_name(name)


def test_named_paths_exist():
    paths = in_code_spans(
        r"(?<![\w/])(?:backends|benchmarks|conformance|docs|reference|reports|src|tests|tools)/[\w./*-]*"
    )
    assert paths and not [path for path in paths if not any(ROOT.glob(path))]


@pytest.mark.parametrize("page", PAGES, ids=page_id)
def test_links_lead_somewhere(page):
    links = [link.attrs["href"] for link in inline("link_open", [page])]
    for link in links + [image.attrs["src"] for image in inline("image", [page])]:
        path, _, anchor = link.partition("#")
        target = (page.parent / path).resolve() if path else page
        assert target.exists(), link
        assert not anchor or anchor in anchors(target), link


def anchors(page):
    tokens = TOKENS[page]
    titles = [tokens[at + 1].content for at, token in enumerate(tokens) if token.type == "heading_open"]
    return [re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-") for title in titles]


def test_the_index_lists_every_page():
    index = DOCS / "README.md"
    listed = {(DOCS / link.attrs["href"].partition("#")[0]).resolve() for link in inline("link_open", [index])}
    assert listed | {index} == set(PAGES)


def test_pages_that_the_code_cites_exist():
    folders = "backends", "conformance", "reference", "reports", "src/edge_cts/commands", "tools"
    sources = [ROOT / "CHANGELOG.md", *(path for folder in folders for path in (ROOT / folder).rglob("*.py"))]
    cited = {page for source in sources for page in re.findall(r"docs/[\w/-]+\.md", source.read_text(encoding="utf-8"))}
    assert cited and not [page for page in cited if not (ROOT / page).exists()]
