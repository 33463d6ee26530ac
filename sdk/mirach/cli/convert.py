"""`mirach convert`: other systems' JSON in, Mirach's JSON Lines out."""

import json
import re
from collections.abc import Callable, Iterator
from typing import IO, Any

import click

from mirach.adapters import creative_labels, from_meta, from_openrtb
from mirach_protocol.adapters.fields import unique_keys
from mirach_protocol.errors import InvalidInput, shown
from mirach_protocol.spec import read_spec

_JSON_FILE = click.File(encoding="utf-8-sig")
_FILES = click.argument("files", nargs=-1, required=True, type=_JSON_FILE)
_PLACES = click.option(
    "--places",
    type=_JSON_FILE,
    help='By Meta\'s keys: {"regions": {"3847": "US-CA"}, "cities": {"2420605": [37.44, -122.14]}}.',
)
_VALUE_START = re.compile(r"[^\s\ufeff]")
_NEXT_RECORD = re.compile(r"^\{", re.MULTILINE)


@click.group()
def command() -> None:
    """Convert OpenRTB bid requests and creatives, and Meta targeting specs.

    A file holds one JSON object, an array of them, or one after another; - is standard input.
    """


@command.command()
@_FILES
@click.option("--index", required=True, type=click.Path(exists=True, dir_okay=False), help="The index spec.")
@click.option("--request", required=True, type=_JSON_FILE, help="The rest of the request: k and the user.")
@click.option("--currency", default="USD", show_default=True, help="The currency of the index's bids.")
@click.option(
    "--rate", "rates", type=(str, float), multiple=True, metavar="CODE WORTH", help="Such as EUR 1.08."
)
@click.option(
    "--consent", is_flag=True, help="The GDPR and GPP strings were checked, and allow personal data."
)
@click.option("--contextual", multiple=True, metavar="ATTRIBUTE", help="One of yours that is not personal.")
@click.option("--taxonomies", type=_JSON_FILE, help='By cattax, each category\'s parent: {"7": {"2": "1"}}.')
@click.option("--ignore", multiple=True, metavar="FIELD", help="A non-standard field that restricts nothing.")
def openrtb(
    files: list[IO[str]], index: str, request: IO[str], rates: Any, taxonomies: IO[str] | None, **options: Any
) -> None:
    """Bid requests to search requests."""
    declared, base = read_spec(index).attributes, _only_object(request)
    options |= {"rates": dict(rates), "taxonomies": _only_object(taxonomies)}
    _convert(files, lambda bid: from_openrtb(bid, base, declared, **options))


@command.command()
@_FILES
@_PLACES
def meta(files: list[IO[str]], places: IO[str] | None) -> None:
    """Targeting specs to expressions, one a line."""
    _convert(files, _from_meta(places))


@command.command()
@_FILES
@_PLACES
def ads(files: list[IO[str]], places: IO[str] | None) -> None:
    """Records whose targeting is a Meta spec, or that have an OpenRTB creative, to plain records."""
    to_expression = _from_meta(places)

    def converted(record: dict[str, Any]) -> dict[str, Any]:
        if isinstance(record.get("targeting"), dict):
            record["targeting"] = to_expression(record["targeting"])
        if (creative := record.pop("creative", None)) is not None:
            labels, own = creative_labels(creative), record.get("labels") or {}
            if not isinstance(own, dict) or own.keys() & labels.keys():
                raise InvalidInput(
                    f"labels: expected an object of labels that creative does not set, got {shown(own)}"
                )
            record["labels"] = own | labels
        return record

    _convert(files, converted)


def _from_meta(places: IO[str] | None) -> Callable[[object], str]:
    tables = _only_object(places)
    if places and tables.keys() - {"regions", "cities"}:
        raise InvalidInput(f"{places.name}: expected regions and cities, got {shown(list(tables))}")
    return lambda spec: from_meta(spec, **tables)


def _convert(files: list[IO[str]], convert: Callable[[dict[str, Any]], object]) -> None:
    rejected = False
    for file in files:
        for place, data in _objects(file):
            try:
                if isinstance(data, InvalidInput):
                    raise data
                result = convert(data)
                click.echo(result if isinstance(result, str) else json.dumps(result))
            except (InvalidInput, UnicodeError) as error:
                click.echo(f"{place}: {error}", err=True)
                rejected = True
    raise SystemExit(int(rejected))


def _only_object(file: IO[str] | None) -> dict[str, Any]:
    if file is None:
        return {}
    if len(found := list(_objects(file))) != 1:
        raise InvalidInput(f"{file.name}: expected one JSON object, found {len(found)}")
    place, data = found[0]
    if isinstance(data, InvalidInput):
        raise InvalidInput(f"{place}: {data}")
    return data


def _objects(file: IO[str]) -> Iterator[tuple[str, dict[str, Any] | InvalidInput]]:
    """Each with its `FILE:LINE`. After broken JSON, reading resumes at the next line that opens an object."""
    try:
        text = file.read()
    except UnicodeError:
        yield file.name, InvalidInput("not UTF-8 text; save it as UTF-8")
        return
    decoder, line, start, end = json.JSONDecoder(object_pairs_hook=unique_keys), 1, 0, 0
    while found := _VALUE_START.search(text, end):
        line, start = line + text.count("\n", start, found.start()), found.start()
        place = f"{file.name}:{line}"
        try:
            value, end = decoder.raw_decode(text, start)
        except (ValueError, RecursionError) as error:
            following = _NEXT_RECORD.search(text, start + 1)
            end = following.start() if following else len(text)
            yield place, InvalidInput(f"not valid JSON: {error}")
            continue
        for at, item in enumerate(value) if isinstance(value, list) else [(None, value)]:
            data = item if isinstance(item, dict) else InvalidInput(f"expected an object, got {shown(item)}")
            yield place if at is None else f"{place}: item {at + 1}", data
