import re
import runpy
from pathlib import Path

PAGE = Path(__file__).parents[2] / "docs" / "features.md"


def test_the_first_example_prints_what_it_says(tmp_path, capsys):
    (script := tmp_path / "start.py").write_text(
        re.search(r"```python\n(.*?)```", PAGE.read_text(), re.DOTALL)[1]
    )
    runpy.run_path(str(script))
    assert capsys.readouterr().out == "0.5\n"
