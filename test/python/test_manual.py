"""What the manual shows must be true."""

import re
import runpy
import sys
from pathlib import Path

ROOT = Path(__file__).parents[2]


def test_the_manual_s_first_example():
    example = re.search(r"```python\n(.*?)```", (ROOT / "docs/python.md").read_text(), re.DOTALL)
    names = {}
    exec(example[1], names)
    assert [collective.group_size for collective in names["program"].collectives] == [2]


def test_the_gpt2_example(monkeypatch, capsys):
    monkeypatch.setattr(sys, "argv", ["gpt2.py"])
    runpy.run_path(str(ROOT / "examples/gpt2.py"), run_name="__main__")
    assert "[ Paris]" in capsys.readouterr().out


def test_the_table_of_ops_is_current(capsys):
    runpy.run_path(str(ROOT / "docs/generate_ops.py"), run_name="__main__")
    assert capsys.readouterr().out == (ROOT / "docs/ops.md").read_text()
