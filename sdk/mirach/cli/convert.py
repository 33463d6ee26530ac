"""`mirach convert`: other systems' JSON in, Mirach's JSON Lines out."""

import json
from collections.abc import Callable
from typing import Any

import click

from mirach.adapters import creative_labels, from_meta, from_openrtb
from mirach.cli._inputs import Problems, objects_in
from mirach.cli._options import FILE_OR_INPUT, spec_option
from mirach_indexer.heads import says_stop
from mirach_protocol.adapters.fields import unique_keys
from mirach_protocol.errors import InvalidInput, shown
from mirach_protocol.spec import read_spec

_DECODE = json.JSONDecoder(object_pairs_hook=unique_keys).decode  # a repeated restriction is not dropped
_FILES = click.argument("files", nargs=-1, required=True, type=FILE_OR_INPUT)
_PLACES = click.option(
    "--places",
    type=FILE_OR_INPUT,
    help='By Meta\'s keys: {"regions": {"3847": "US-CA"}, "cities": {"2420605": [37.44, -122.14]}}.',
)


@click.group(short_help="Convert OpenRTB requests and creatives, and Meta targeting.")
def command() -> None:
    """Convert OpenRTB bid requests and creatives, and Meta targeting specs.

    A file holds one JSON object, an array of them, or one after another; - is standard input.
    """


@command.command()
@_FILES
@spec_option()
@click.option("--request", required=True, type=FILE_OR_INPUT, help="The rest of the request: k and the user.")
@click.option("--currency", default="USD", show_default=True, help="The currency of the index's bids.")
@click.option(
    "--rate", "rates", type=(str, float), multiple=True, metavar="CODE WORTH", help="Such as EUR 1.08."
)
@click.option(
    "--consent", is_flag=True, help="The GDPR and GPP strings were checked, and allow personal data."
)
@click.option("--contextual", multiple=True, metavar="ATTRIBUTE", help="One of yours that is not personal.")
@click.option(
    "--taxonomies", type=FILE_OR_INPUT, help='By cattax, each category\'s parent: {"7": {"2": "1"}}.'
)
@click.option("--ignore", multiple=True, metavar="FIELD", help="A non-standard field that restricts nothing.")
def openrtb(
    files: list[str], spec_file: str, request: str, rates: Any, taxonomies: str | None, **options: Any
) -> None:
    """Bid requests to search requests."""
    declared, base = read_spec(spec_file).attributes, _only_object(request)
    options |= {"rates": dict(rates), "taxonomies": _only_object(taxonomies)}
    _convert(files, lambda bid: from_openrtb(bid, base, declared, **options))


@command.command()
@_FILES
@_PLACES
def meta(files: list[str], places: str | None) -> None:
    """Targeting specs to expressions, one a line."""
    _convert(files, _from_meta(places))


@command.command()
@_FILES
@_PLACES
def ads(files: list[str], places: str | None) -> None:
    """Records with Meta targeting or OpenRTB creatives to plain ones."""
    to_expression = _from_meta(places)

    def converted(record: dict[str, Any]) -> dict[str, Any]:
        if record.get("deleted") is True:
            return _identity(record) | {"deleted": True}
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

    _convert(files, converted, keeps_stops=True)


def _identity(record: dict[str, Any]) -> dict[str, Any]:
    return {name: record[name] for name in ("type", "id", "version") if name in record}


def _from_meta(places: str | None) -> Callable[[object], str]:
    tables = _only_object(places)
    if places and tables.keys() - {"regions", "cities"}:
        raise InvalidInput(f"{places}: expected regions and cities, got {shown(list(tables))}")
    return lambda spec: from_meta(spec, **tables)


def _convert(
    files: list[str], convert: Callable[[dict[str, Any]], object], keeps_stops: bool = False
) -> None:
    problems = Problems()
    for file in files:
        for line, data in objects_in(file, _DECODE):
            try:
                result = convert(_as_object(data))
                click.echo(result if isinstance(result, str) else json.dumps(result))
            except (InvalidInput, UnicodeError) as error:
                problems.report(file, line, error)
                if keeps_stops and isinstance(data, dict) and says_stop(data):
                    stop = _identity(data) | {"paused": True}  # invalid too, but it stops the ad
                    click.echo(json.dumps(stop))
    problems.exit()


def _only_object(file: str | None) -> dict[str, Any]:
    objects = []
    for line, data in objects_in(file, _DECODE) if file else ():
        try:
            objects.append(_as_object(data))
        except InvalidInput as error:
            raise InvalidInput(f"{file}:{line}: {error}") from None
    if file and len(objects) != 1:
        raise InvalidInput(f"{file}: expected one JSON object, found {len(objects)}")
    return objects[0] if objects else {}


def _as_object(data: object) -> dict[str, Any]:
    if isinstance(data, dict):
        return data
    raise data if isinstance(data, InvalidInput) else InvalidInput(f"expected an object, got {shown(data)}")
