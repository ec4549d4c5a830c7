import re

import pytest

from checkpoints import TRAINED, require_trained
from samples import ROOT, require_gmsh

PAGES = [
    page for page in [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))] if "```python" in page.read_text()
]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_examples_run_and_print_what_their_comments_say(page, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    code = "\n".join(re.findall(r"```python\n(.*?)```", page.read_text(encoding="utf-8"), re.DOTALL))
    if TRAINED in code:
        require_trained()
    if "import gmsh" in code:
        require_gmsh()
    exec(code, {})
    printed, expected = capsys.readouterr().out.splitlines(), re.findall(r"print\(.*\)  # (.*)", code)
    assert expected
    assert [line for line in expected if line not in printed] == []
