from pathlib import Path

import click
from tqdm import tqdm

from mirach.cli._inputs import announce_compiling
from mirach_kernels.backend import BACKENDS


@click.command()
@click.option(
    "--movielens",
    "data",
    type=click.Path(exists=True, path_type=Path),
    help="MovieLens-100K, as a zip file or a folder.",
)
@click.option(
    "--ads", type=click.IntRange(1, 20_000_000), default=200_000, show_default=True, help="Synthetic ads."
)
@click.option("--backend", type=click.Choice(BACKENDS), default="auto", show_default=True)
def command(data: Path | None, ads: int, backend: str) -> None:
    """See the engine at work, on a synthetic marketplace or on real data."""
    from mirach.demo.marketplace import marketplace
    from mirach.demo.movielens import movielens
    from mirach.demo.tour import tour
    from mirach.index import Index

    announce_compiling()
    scenario = movielens(data) if data else marketplace(ads)
    index = Index(scenario.dim, scenario.attributes, scenario.labels, backend)
    tour(scenario, index, tqdm(scenario.ad_ids, unit=" ads", delay=2, leave=False, disable=None), click.echo)
