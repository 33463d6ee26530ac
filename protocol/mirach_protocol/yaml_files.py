"""The YAML files that people write: the spec, and a router's routes."""

import math
from collections.abc import Callable
from os import PathLike
from typing import Any, TypeVar

import yaml

from mirach_protocol.errors import InvalidInput, InvalidSpec, shown

Parsed = TypeVar("Parsed")
MAX_BYTES = 8 << 20
MAX_VALUES = 100_000  # keys too, and an alias counts as all that it stands for
MAX_DEPTH = 64
_HINTS = {"\t": "indent with spaces, not tabs", "\xa0": "replace its no-break spaces with plain ones"}


class _Loader(yaml.SafeLoader):
    """Keeps every key as written, so that a name such as `on` or `2024` is text, and refuses repeats."""

    def __init__(self, stream: bytes) -> None:
        super().__init__(stream)
        self._depth, self._values = 0, 0.0
        self._sizes: dict[yaml.Node, float] = {}

    def compose_node(self, parent: yaml.Node | None, index: Any) -> yaml.Node:
        event, before = self.peek_event(), self._values
        if self._depth == MAX_DEPTH:
            raise _fault(f"nested too deeply; the limit is {MAX_DEPTH} levels", event.start_mark)
        self._depth += 1
        node = super().compose_node(parent, index)
        self._depth -= 1
        if isinstance(event, yaml.AliasEvent):
            self._values += self._sizes.get(node, math.inf)  # it has no size yet if it holds itself
        else:
            self._values += 1
            self._sizes[node] = self._values - before
        if self._values > MAX_VALUES:
            raise _fault(
                f"too many values, with aliases expanded; the limit is {MAX_VALUES:,}", event.start_mark
            )
        return node

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict:
        seen = set()
        for key, _ in node.value:
            if isinstance(key, yaml.ScalarNode) and key.value != "<<":
                if key.value in seen:
                    raise _fault(f"{shown(key.value)} is given twice", key.start_mark)
                seen.add(key.value)
                key.tag = "tag:yaml.org,2002:str"
        return super().construct_mapping(node, deep)


def read_yaml(
    path: str | PathLike[str],
    what: str,
    parse: Callable[[Any], Parsed],
    choose: Callable[[list], list] = list,
) -> Parsed:
    """Parses the one document that `choose` leaves. Any fault is an InvalidSpec that names the file."""
    with open(path, "rb") as file:
        data = file.read(MAX_BYTES + 1)
    try:
        if len(data) > MAX_BYTES:
            raise InvalidInput(f"too large; the limit is {MAX_BYTES >> 20} MiB")
        documents = choose([document for document in yaml.load_all(data, _Loader) if document])
        if len(documents) != 1:
            raise InvalidInput(f"expected one {what}, found {len(documents)}")
        return parse(documents[0])
    except yaml.MarkedYAMLError as error:
        line = f":{error.problem_mark.line + 1}" if error.problem_mark else ""
        raise InvalidSpec(f"{path}{line}: {error.problem}{_hint(error.problem_mark)}") from None
    except yaml.reader.ReaderError as error:
        raise InvalidSpec(
            f"{path}: not UTF-8 text, at byte {error.position}; save the file as UTF-8"
        ) from None
    except (yaml.YAMLError, ValueError, RecursionError) as error:
        raise InvalidSpec(f"{path}: {error}") from None


def _fault(problem: str, mark: Any) -> yaml.MarkedYAMLError:
    return yaml.MarkedYAMLError(problem=problem, problem_mark=mark)


def _hint(mark: Any) -> str:
    """Names a character that cannot be seen, if there is one on the line of a fault or the line before."""
    near = "".join(mark.buffer.splitlines()[max(mark.line - 1, 0) : mark.line + 1]) if mark else ""
    return "".join(f"; {hint}" for character, hint in _HINTS.items() if character in near)
