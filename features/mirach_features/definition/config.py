"""One feature as plain data: the unit that is checked, released and pinned."""

import re
from collections.abc import Iterable
from typing import Any

import msgspec

from mirach_features.definition.operations import CATEGORY, NUMBER, Node, Term, to_term
from mirach_features.limits import MAX_NODES
from mirach_protocol.errors import InvalidInput, shown
from mirach_protocol.shapes import to_shape

FORMAT = 1
NAME_PATTERN = r"\w[\w.-]{0,199}"
_NAME = re.compile(NAME_PATTERN, re.ASCII)

Known = dict[tuple, Term]  # the terms that were already checked, by what they are made of


class Config(msgspec.Struct, frozen=True, kw_only=True, omit_defaults=True, forbid_unknown_fields=True):
    """The last node is the feature's value, and that node's id is the feature's version."""

    format: int
    name: str
    version: str = ""
    description: str = ""
    nodes: tuple[Node, ...]

    def to_dict(self) -> dict[str, Any]:
        return msgspec.json.decode(self.to_json())

    def to_json(self) -> bytes:
        return msgspec.json.encode(self)

    @property
    def type(self) -> str:
        """`number`, `category`, or a sequence such as `category[20]`."""
        return resolve(self, {})[-1].type


_decoder = msgspec.json.Decoder(Config)


def parse_config(data: object) -> Config:
    """From a dict, JSON or a Config. The result is type-checked, and has its version."""
    config = to_config(data)
    try:
        config.to_json()
    except UnicodeError:
        raise InvalidInput("some text in it is not valid Unicode") from None
    return msgspec.structs.replace(config, version=resolve(config, {})[-1].id)


def to_config(data: object) -> Config:
    """Checks the shape alone."""
    if isinstance(data, Config):
        return data
    if isinstance(data, bytes | str):
        try:
            return _decoder.decode(data)
        except (msgspec.MsgspecError, UnicodeError):
            data = decode_json(data)
    if isinstance(data, dict) and "format" in data:
        _check_format(data["format"])
    return to_shape(data, Config)


def decode_json(text: bytes | str) -> Any:
    try:
        return msgspec.json.decode(text)
    except (msgspec.MsgspecError, UnicodeError, RecursionError) as error:
        raise InvalidInput(f"not valid JSON: {str(error).removeprefix('JSON is malformed: ')}") from None


def check_name(name: object, what: str = "feature") -> None:
    if not (isinstance(name, str) and _NAME.fullmatch(name)):
        raise InvalidInput(
            f"{shown(name)} cannot name a {what}; use up to 200 letters, digits, '_', '.' and '-'"
        )


def resolve(config: Config, known: Known) -> list[Term]:
    """Type-checks the nodes. Those in `known` cost one look-up, and the others are added to it."""
    _check_format(config.format)
    check_name(config.name)
    if not 1 <= len(config.nodes) <= MAX_NODES:
        raise InvalidInput(f"expected 1 to {MAX_NODES:,} nodes, got {len(config.nodes):,}")
    terms: list[Term] = []
    for node in config.nodes:
        if node.inputs and not 0 <= min(node.inputs) <= max(node.inputs) < len(terms):
            raise InvalidInput(f"nodes[{len(terms)}]: inputs must be the positions of earlier nodes")
        inputs = [terms[position] for position in node.inputs]
        key = (node.op, *msgspec.structs.astuple(node)[2:], *[term.id for term in inputs])
        if (term := known.get(key)) is None:
            term = known[key] = to_term(node, tuple(inputs))
        terms.append(term)
    result = terms[-1]
    if result.per_event:
        raise InvalidInput(
            "this has a value for each event; reduce it with count, sum, latest, last or the like"
        )
    if result.kind not in (NUMBER, CATEGORY):
        raise InvalidInput(f"expected a number, a category or a sequence, got a {result.kind}")
    if config.version not in ("", result.id):
        raise InvalidInput(
            f"version: the nodes make {result.id}, not {shown(config.version)}; they were changed"
        )
    return terms


def fields_of(configs: Iterable[Config]) -> set[tuple[str, str, str]]:
    """The source, kind and name of each field that is read."""
    nodes = {(node.op, node.field) for config in configs for node in config.nodes if node.field}
    return {(op.partition("_")[0], op.partition("_")[2], field) for op, field in nodes}


def _check_format(version: object) -> None:
    if version != FORMAT:
        raise InvalidInput(f"format: this release reads format {FORMAT}, not {shown(version)}")
