"""What the manual shows must be true."""

import re
import runpy
import sys
from pathlib import Path

from shardc._language.source import MODEL_TYPES

ROOT = Path(__file__).parents[2]


def test_the_manual_s_first_example():
    example = re.search(r"```python\n(.*?)```", (ROOT / "docs/python.md").read_text(), re.DOTALL)
    names = {}
    exec(example[1], names)
    assert [collective.group_size for collective in names["program"].collectives] == [2]


def test_the_page_on_serving(capsys):
    page = (ROOT / "docs/serving.md").read_text()
    exec(re.search(r"```python\n(.*?)```", page, re.DOTALL)[1], {})
    assert capsys.readouterr().out.startswith(" Paris")
    listed = re.search(r"are supported:(.*?)\. ", page, re.DOTALL)[1]
    assert tuple(re.findall(r"`(\w+)`", listed)) == MODEL_TYPES


def test_the_gpt2_example(monkeypatch, capsys):
    monkeypatch.setattr(sys, "argv", ["gpt2.py"])
    runpy.run_path(str(ROOT / "examples/gpt2.py"), run_name="__main__")
    assert "[ Paris]" in capsys.readouterr().out


def test_the_table_of_ops_is_current(capsys):
    runpy.run_path(str(ROOT / "docs/generate_ops.py"), run_name="__main__")
    assert capsys.readouterr().out == (ROOT / "docs/ops.md").read_text()


def test_the_page_on_adding_an_op_quotes_the_source():
    page = (ROOT / "docs/adding-an-op.md").read_text()
    quotes = re.findall(r"^\[`(.*?)`\]\S*:\n\n```\w+\n(.*?)^```", page, re.DOTALL | re.MULTILINE)
    assert len(quotes) == page.count("\n```") / 2 > 0
    for path, code in quotes:
        assert code in (ROOT / path).read_text(), path
