"""The `mirach` command. Each module here is one subcommand, imported only when it is asked for."""

import importlib
import pkgutil
from pathlib import Path
from typing import Any

import click

from mirach.cli._options import FOLDER
from mirach_kernels.backend import BackendUnavailable, DeviceFull
from mirach_protocol.errors import InvalidInput
from mirach_protocol.extras import install_advice


class _Commands(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return [module.name for module in pkgutil.iter_modules(__path__) if not module.name.startswith("_")]

    def get_command(self, ctx: click.Context, name: str) -> click.Command | None:
        known = name in self.list_commands(ctx)
        return importlib.import_module(f"{__name__}.{name}").command if known else None

    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except (InvalidInput, BackendUnavailable, DeviceFull) as error:
            raise click.ClickException(str(error)) from None
        except ModuleNotFoundError as error:
            if (advice := install_advice(error)) is None:
                raise
            raise click.ClickException(advice) from None


def _use_precompiled(_context: click.Context, _option: click.Parameter, folder: Path | None) -> None:
    if folder:
        from mirach.precompiled.levels import use

        try:
            use(folder)
        except OSError as error:
            raise click.BadParameter(f"cannot be copied into HOME, which must be writable: {error}") from None


@click.group(
    cls=_Commands, context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110}
)
@click.option(
    "--precompiled",
    envvar="MIRACH_PRECOMPILED",
    type=FOLDER,
    callback=_use_precompiled,
    expose_value=False,
    help="Compiled code from `python -m mirach.precompiled`, as the container image has.",
)
@click.version_option(package_name="mirach")
def main() -> None:
    """Exact, real-time ad retrieval. To see it work, run `mirach demo`."""
