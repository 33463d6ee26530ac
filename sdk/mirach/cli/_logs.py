"""The files that `train` and `evaluate` read."""

import json
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from mirach.cli._inputs import Problems, is_parquet, objects_in
from mirach.cli._options import PATH, profiles_option, together
from mirach_protocol.errors import InvalidInput
from mirach_protocol.records import SHAPES, Ad, parse_record
from mirach_protocol.scalars import ABSENT, to_id

if TYPE_CHECKING:
    from mirach_model.data.logs import Logs

_RECORD_FIELDS = {field for shape in SHAPES.values() for field in shape.__struct_fields__}

file_options = together(
    click.option("--events", type=PATH, required=True, help="A CSV or Parquet log with user, time and ad."),
    click.option(
        "--ads",
        type=PATH,
        multiple=True,
        help="Ad records with features, or a table of id and features. Repeatable.",
    ),
    profiles_option,
    click.option(
        "--delivery", type=PATH, help="A log of ads' delivery context.  [default: counted from events]"
    ),
)


def read_logs(
    events: Path,
    ads: Sequence[Path],
    profiles: Path | None,
    delivery: Path | None,
    problems: Problems,
    ad_column: str = "ad",
) -> "Logs":
    """An ad has the features of its newest record. A deleted ad keeps them, since its clicks still teach."""
    from mirach_model.data.logs import Logs
    from mirach_model.inputs.fields import check_shape

    features: dict[int, Any] = {}
    versions: dict[int, int] = {}
    for file in ads:
        for line, value in _records(file, ad_column):
            try:
                if isinstance(value, InvalidInput):
                    raise value
                if not isinstance(record := parse_record(value), Ad) or record.deleted:
                    continue
                ad, version = to_id(record.id, "id"), to_id(record.version, "version")
                check_shape(record.features)
            except InvalidInput as error:
                problems.report(str(file), line, error)
                continue
            if version == ABSENT or version > versions.get(ad, ABSENT):
                features[ad], versions[ad] = record.features, max(version, versions.get(ad, ABSENT))
    if ads and not features:
        raise InvalidInput(f"{', '.join(map(str, ads))}: found no ads")
    return Logs(events, features, profiles, delivery)


def _records(file: Path, ad_column: str) -> Iterator[tuple[int, object]]:
    from mirach_features.offline.tables import Table
    from mirach_indexer.columns import table_records
    from mirach_model.data.events import NO_AD, ad_ids

    suffixes = {suffix.lower() for suffix in file.suffixes}
    if not (file.is_dir() or is_parquet(str(file)) or suffixes & {".csv", ".tsv"}):
        yield from objects_in(str(file))
        return
    table = Table(file, "ads")
    if "features" in table.data.column_names and not suffixes & {".csv", ".tsv"}:
        yield from enumerate(table_records(table.data), 1)
        return
    # Each other column is a feature, but for those that a record has, such as `bid`.
    id_column = table.find(ad_column) or table.find("ad") or table.require("id")
    names = [
        name for name in table.data.column_names if name.lower() not in _RECORD_FIELDS and name != id_column
    ]
    names = [name for name in names if not name.startswith(("unnamed ", "__index_level_"))]
    nested = table.find("features")
    for number, (ad, row) in enumerate(
        zip(ad_ids(table, id_column).tolist(), table.data.to_pylist(), strict=True), 1
    ):
        cells = {name: _cell(row[name]) for name in names}
        given = _cell(row[nested]) if nested and row[nested] else {}
        if ad == NO_AD:
            yield number, InvalidInput(f"{id_column} is required")
        else:
            yield number, {"id": ad, "features": cells | given if isinstance(given, dict) else given}


def _cell(value: object) -> object:
    """In text, a list is written as JSON."""
    if isinstance(value, str) and value[:1] + value[-1:] in ("[]", "{}"):
        try:
            return json.loads(value)
        except (ValueError, RecursionError):
            return value
    return None if value != value else value
