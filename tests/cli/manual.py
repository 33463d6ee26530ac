"""Follows a page of the manual as a reader would, in a copy of the examples and on free ports."""

import os
import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

from click.testing import CliRunner

from mirach.cli import main
from tests.services.process import free_ports, is_listening, wait_until

ROOT = Path(__file__).parents[2]
PAGES = ["README.md", *sorted(f"docs/{page.name}" for page in (ROOT / "docs").glob("*.md"))]


def blocks(page, *languages):
    found = re.findall(r"^ *```(\w*)\n(.*?)^ *```", (ROOT / page).read_text(), re.DOTALL | re.MULTILINE)
    return [text for language, text in found if language in languages]


def shell_lines(block):
    return [
        line.strip().removeprefix("$ ") for line in block.replace("\\\n", " ").splitlines() if line.strip()
    ]


class Terminal:
    """A command that ends in & gets a process. The others run in this one, which is quicker."""

    def __init__(self, folder):
        shutil.copytree(ROOT / "examples", folder / "examples")
        self.folder, self.names, self._environment, self._processes = folder, {}, {}, []
        self.port, console_port = free_ports(2)
        self.replacements = {"/tmp/": f"{folder}/", "7400": str(self.port), "7401": str(console_port)}

    def shell(self, block):
        """The output of its last command."""
        for line in shell_lines(self._replaced(block)):
            output = self._run(shlex.split(line, comments=True))
        return output

    def python(self, block):
        (script := self.folder / "example.py").write_text(self._replaced(block))  # features need their source
        exec(compile(script.read_text(), script, "exec"), self.names)

    def close(self):
        for process in self._processes:
            process.kill()
            process.wait()

    def _replaced(self, text):
        return re.sub(
            "|".join(map(re.escape, self.replacements)), lambda old: self.replacements[old[0]], text
        )

    def _run(self, words, given=None):
        match words:
            case ["cd", place]:
                os.chdir(self.folder / place)
            case ["export", setting]:
                self._environment.update([setting.split("=", 1)])
            case ["echo", text, "|", *command]:
                return self._run(command, text)
            case [*command, ">", file]:
                Path(file).write_text(self._run(command))
            case ["mirach", *arguments, "&"]:
                self._start(arguments)
            case ["mirach", *arguments]:
                result = CliRunner().invoke(main, arguments, given, self._environment, catch_exceptions=False)
                assert result.exit_code == 0, f"{shlex.join(words)}\n{result.output}"
                return result.stdout
            case _:
                raise AssertionError(f"cannot run {shlex.join(words)}")

    def _start(self, arguments):
        is_node = arguments[0] == "serve"
        port = [f"--port={self.port}"] * is_node
        self._processes.append(
            process := subprocess.Popen([sys.executable, "-m", "mirach", *arguments, *port])
        )
        if is_node:
            wait_until(lambda: is_listening(self.port) or process.poll() is not None, 120, "the node")
