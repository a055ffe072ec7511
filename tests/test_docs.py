"""The manual's `python` examples run, and its links lead somewhere. `py` marks a sketch."""

import re
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
PATHS = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]
PAGES = {path.relative_to(ROOT).as_posix(): path.read_text("utf-8") for path in PATHS}
# The second is run with the XGBoost tests.
RUN_APART = {"docs/tutorial.md", "docs/xgboost.md"}
EXAMPLES = {
    name: blocks
    for name, text in PAGES.items()
    if name not in RUN_APART and (blocks := re.findall(r"```python\n(.*?)```", text, re.DOTALL))
}


@pytest.mark.parametrize("name", EXAMPLES)
def test_examples_run(name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    exec("\n".join(EXAMPLES[name]), {"__name__": "example"})


def test_the_tutorial_runs():
    command = [sys.executable, ROOT / "docs/tools/run_tutorial.py"]
    printed = subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout
    assert float(re.search(r"^0\.\d+$", printed, re.MULTILINE)[0]) > 0.9
    assert re.search(r"^\['message'\] .*'time of day\(opened\)'", printed, re.MULTILINE)


def anchors(path):
    headings = re.findall(r"^#+ (.*)", path.read_text("utf-8"), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", each).lower().replace(" ", "-") for each in headings}


@pytest.mark.parametrize("name", PAGES)
def test_links_lead_to_files_and_headings(name):
    page = ROOT / name
    for file, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", PAGES[name]):
        target = page.parent / file if file else page
        assert target.exists(), file
        assert not anchor or anchor in anchors(target), f"{file}#{anchor}"


def test_the_code_names_only_pages_that_exist():
    for folder in ("benchmarks", "distmargin", "jobs"):
        for source in (ROOT / folder).rglob("*.py"):
            named = re.findall(r"\bdocs/[\w/-]+\.md", source.read_text("utf-8"))
            assert set(named) <= PAGES.keys(), source


def test_the_manual_stays_short():
    """Words are counted as `wc -w` counts them, tables and examples included."""
    assert sum(len(text.split()) for text in PAGES.values()) <= 22_000
