"""Many commands in one new process, for tests that change what a process may import or allocate."""

import json
import subprocess
import sys

_PROGRAM = """
import json, sys
from click.testing import CliRunner
from mirach.cli import main

def outcome(line):
    if line.startswith("mirach "):
        result = CliRunner().invoke(main, line.removeprefix("mirach "))
        crashed = result.exception and not isinstance(result.exception, SystemExit)
        return (-1, repr(result.exception)) if crashed else (result.exit_code, result.output)
    try:
        exec(line, {})
    except Exception as error:
        return 1, str(error)
    return 0, ""

print(json.dumps({line: outcome(line) for line in json.load(sys.stdin)}))
"""


def outcomes_of(lines, prelude, folder):
    """Each line's exit status and output. A line is a `mirach` command, or Python. `prelude` runs first."""
    command = [sys.executable, "-c", prelude + _PROGRAM]
    done = subprocess.run(command, input=json.dumps(lines), cwd=folder, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)
