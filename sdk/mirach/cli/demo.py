from pathlib import Path

import click
from tqdm import tqdm

from mirach.cli._inputs import announce_compiling
from mirach.cli._options import PATH, backend_option
from mirach_protocol.extras import install_advice


@click.command(short_help="See the whole product at work on this machine.")
@click.option("--movielens", "data", type=PATH, help="MovieLens-100K, as a zip file or a folder.")
@click.option(
    "--ads", type=click.IntRange(1, 20_000_000), default=200_000, show_default=True, help="Synthetic ads."
)
@backend_option
@click.option("--engine-only", is_flag=True, help="Leave out training and serving a model.")
def command(data: Path | None, ads: int, backend: str, engine_only: bool) -> None:
    """See the engine at work, then train, serve and query a model, on synthetic or real data."""
    from mirach.demo.marketplace import marketplace, marketplace_story
    from mirach.demo.movielens import movielens, movielens_story
    from mirach.demo.ratings import read_ratings
    from mirach.demo.tour import tour
    from mirach.index import Index

    announce_compiling()
    ratings = read_ratings(data) if data else None
    scenario = movielens(ratings) if ratings else marketplace(ads)
    index = Index(scenario.dim, scenario.attributes, scenario.labels, backend)
    tour(scenario, index, tqdm(scenario.ad_ids, unit=" ads", delay=2, leave=False, disable=None), click.echo)
    if engine_only:
        return
    try:
        from mirach.demo.model_tour import model_tour
    except ModuleNotFoundError as error:
        if not (advice := install_advice(error)):
            raise
        click.echo(f"\nThe demo can go on to train and serve a model, but {advice}")
    else:
        model_tour(movielens_story(ratings) if ratings else marketplace_story(ads), backend, click.echo)
