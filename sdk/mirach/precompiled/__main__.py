"""`python -m mirach.precompiled FOLDER` fills a cache for every level, even those that this machine lacks."""

import multiprocessing
import os
from pathlib import Path

import click

from mirach.precompiled.levels import LEVELS, numba_settings
from mirach.precompiled.signatures import compile_all, learn


@click.command()
@click.argument("folder", type=click.Path(file_okay=False, resolve_path=True, path_type=Path))
@click.option("--level", "levels", type=click.Choice(list(LEVELS)), multiple=True, default=list(LEVELS))
def command(folder: Path, levels: tuple[str, ...]) -> None:
    """Compile Mirach into FOLDER, for `mirach --precompiled`."""
    signatures, compilers = learn(), []
    for level in levels:
        # Numba reads its target once, on import, so each level needs a new process.
        os.environ.update(numba_settings(level, folder / level))
        compilers.append(multiprocessing.get_context("spawn").Process(target=compile_all, args=[signatures]))
        compilers[-1].start()
    for level, compiler in zip(levels, compilers, strict=True):
        compiler.join()
        if compiler.exitcode:
            raise click.ClickException(f"compiling for {level} failed")


if __name__ == "__main__":
    command()
