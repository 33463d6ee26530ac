import shutil
from pathlib import Path

import pytest
from click.testing import CliRunner

from mirach.cli import main


@pytest.fixture
def mirach(tmp_path, monkeypatch):
    """Runs the command in a folder that holds copies of the example files."""
    for file in (Path(__file__).parents[2] / "examples").glob("*.*"):
        shutil.copy(file, tmp_path)
    monkeypatch.chdir(tmp_path)
    return lambda line: CliRunner().invoke(main, line, catch_exceptions=False)
