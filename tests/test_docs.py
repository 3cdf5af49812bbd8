"""The code in the manual and in the docstrings runs, and the manual's links lead somewhere."""

import doctest
import importlib
import re
import runpy
import shlex
from pathlib import Path

import pytest

from jaxtree.cli import program

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", page.read_text("utf-8"), re.M | re.S)


@pytest.mark.filterwarnings("ignore:.*(R-hat|diverged)")
@pytest.mark.parametrize("page", [p for p in PAGES if blocks(p, "python")], ids=lambda p: p.stem)
def test_python_blocks_run(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    names = {"__name__": page.stem}
    exec(compile("\n".join(blocks(page, "python")), page.name, "exec"), names)
    assert names["jt"].__name__ == "jaxtree"


def test_commands_run(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name in ("train.tsv", "test.tsv"):
        Path(name).write_text(
            "glycan\tkind\tsignal\n" + "Man(b1-4)GlcNAc\tN\t9\nGal(b1-3)GalNAc\tO\t1\n" * 5
        )
    for line in "".join(blocks(ROOT / "docs" / "command-line.md", "sh")).splitlines():
        assert program.run(shlex.split(line.partition(">")[0], comments=True)[1:]) == 0, line


def test_docstring_examples():
    files = [file for file in (ROOT / "jaxtree").rglob("*.py") if ">>>" in file.read_text("utf-8")]
    for file in files:
        name = ".".join(file.relative_to(ROOT).with_suffix("").parts)
        failed, attempted = doctest.testmod(importlib.import_module(name))
        assert attempted > failed == 0
    assert files


def test_links():
    for page in PAGES:
        for target, anchor in re.findall(
            r"\]\(([\w./-]+)(?:#([\w-]+))?\)", page.read_text("utf-8")
        ):
            assert (page.parent / target).exists(), (page, target)
            if anchor:
                headings = re.findall(r"^#+ (.*)", (page.parent / target).read_text("utf-8"), re.M)
                assert anchor in [heading.lower().replace(" ", "-") for heading in headings]


def test_the_reference_is_current():
    text = runpy.run_path(str(ROOT / "docs" / "reference.py"))["text"]()
    assert (ROOT / "docs" / "reference.md").read_text("utf-8") == text
