"""`mirach features`: release features, fill their store, and make training data."""

from typing import Any

import click

from mirach.cli.features import pins, records, releases, values, views


class _Group(click.Group):
    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except BrokenPipeError:
            raise
        except OSError as error:
            raise click.ClickException(str(error)) from None


_COMMANDS = [
    *(releases.check, releases.deploy, releases.rollback, releases.remove),
    *(pins.pin, pins.unpin),
    *(views.list_features, views.plan),
    *(records.feed, records.load, records.delete_user),
    *(values.read, values.backfill),
]


@click.group(cls=_Group, commands=_COMMANDS)
def command() -> None:
    """Release features, fill their store, and make training data."""
