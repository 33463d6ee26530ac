"""Results to standard output, and faults to standard error and the exit status."""

from collections.abc import Iterable, Sequence

import click


def print_table(rows: Iterable[Sequence[str]]) -> None:
    listed = list(rows)
    widths = [max(map(len, column)) for column in zip(*listed, strict=True)]
    for row in listed:
        click.echo("  ".join(map(str.ljust, row, widths)).rstrip())


def finish(faults: Sequence[object]) -> None:
    for fault in faults:
        click.echo(str(fault), err=True)
    raise SystemExit(int(bool(faults)))
