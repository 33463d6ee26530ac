from collections.abc import Sequence
from pathlib import Path
from typing import Any

import click

from mirach.cli._inputs import Problems, say
from mirach.cli._logs import file_options, read_logs
from mirach.cli._options import PATH, column_option, naming_options
from mirach_model.settings import Recipe, Settings


def _setting(name: str, text: str) -> Any:
    """An option for a field of `Settings` or `Recipe`, which hold its default and its bounds."""
    default = getattr(Settings() if name in Settings.__struct_fields__ else Recipe(), name)
    return click.option(f"--{name.replace('_', '-')}", default=default, show_default=True, help=text)


@click.command()
@file_options
@click.option("--out", required=True, type=click.Path(path_type=Path), help="A new folder for the bundle.")
@click.option("--overwrite", is_flag=True, help="Replace a bundle at --out, or another run's checkpoint.")
@click.option("--name", default="model", show_default=True, help="The start of the model's name.")
@click.option(
    "--features", "definitions", type=PATH, multiple=True, help="Your own user features. Repeatable."
)
@click.option("--text-encoder", metavar="NAME|FOLDER", help="A sentence encoder for the ads' text.")
@naming_options
@column_option("ad", "The ad's id in the index.")
@click.option("--action-column", metavar="NAME", help="Says what each event is.  [default: action]")
@click.option(
    "--click-column", metavar="NAME", help="Says whether each impression was clicked.  [default: clicked]"
)
@click.option("--surface-column", metavar="NAME", help="Says where each event was.  [default: surface]")
@click.option("--teacher-column", metavar="NAME", help="A ranker's probability of a click, to distil.")
@click.option(
    "--click",
    "clicks",
    multiple=True,
    default=["click"],
    show_default=True,
    help="An action that is a click. Repeatable.",
)
@click.option(
    "--impression",
    "impressions",
    multiple=True,
    default=["impression"],
    show_default=True,
    help="An action that is an impression. Repeatable.",
)
@click.option(
    "--request-field", "request_fields", multiple=True, help="A column that requests carry. Repeatable."
)
@click.option(
    "--repeats/--no-repeats", default=True, show_default=True, help="Whether users click an ad again."
)
@click.option(
    "--split",
    type=click.Choice(["time", "last"]),
    default="time",
    show_default=True,
    help="Hold out the newest clicks, or each user's last two.",
)
@_setting("validation_share", "Of the clicks, for stopping and calibration.")
@_setting("test_share", "Of the clicks, left for `mirach evaluate`.")
@_setting("history", "Recent engagements that the sequence tower reads.")
@_setting("dim", "Of each vector. The index must have the same.")
@_setting("interests", "Experts that the sequence tower gives.")
@_setting("hidden", "Width of the trunk.")
@_setting("epochs", "The most passes over the log.")
@_setting("patience", "Epochs without a better validation loss before stopping.")
@_setting("batch", "Examples a step, in each process.")
@_setting("negatives", "Ads drawn for each step.")
@_setting("learning_rate", "Of AdamW.")
@_setting("weight_decay", "Of AdamW.")
@_setting("dropout", "In the user's towers.")
@_setting("id_dropout", "How often an ad is scored as a new one.")
@_setting("balance", "Weight of the term that keeps every expert in use.")
@_setting("distillation", "Weight of the ranker's score, against the label.")
@_setting("seed", "The same seed, data and machine give the same bundle.")
@click.option(
    "--device",
    type=click.Choice(["auto", "cpu", "cuda"]),
    default="auto",
    show_default=True,
    help="auto takes a GPU if there is one.",
)
def command(
    events: Path,
    ads: Sequence[Path],
    profiles: Path | None,
    delivery: Path | None,
    definitions: Sequence[Path],
    out: Path,
    overwrite: bool,
    name: str,
    device: str,
    **options: Any,
) -> None:
    """Train a model from a log of clicks. After an interruption, the same command resumes.

    For several GPUs: torchrun --nproc-per-node N -m mirach train ...
    """
    from mirach.cli.features.choice import chosen_configs
    from mirach_model.bundle import load_model
    from mirach_model.training.run import train
    from mirach_protocol.errors import InvalidInput

    settings = Settings(**{key: options.pop(key) for key in Settings.__struct_fields__ if key in options})
    problems = Problems()
    logs = read_logs(events, ads, profiles, delivery, problems, options["ad_column"])
    if definitions:
        configs, faults = chosen_configs(definitions, None, (), lambda: None)
        if faults:
            raise InvalidInput("\n".join(map(str, faults)))
        logs = logs._replace(features=configs)
    recipe = Recipe(**options)
    try:
        is_writer = train(logs, out, recipe, settings, name=name, device=device, overwrite=overwrite, say=say)
    except OSError as error:
        raise click.ClickException(f"{out}: {error}") from None
    if is_writer:
        model = load_model(out)
        if delivery:
            moved = (
                "an ad's vector and bias"
                if model.is_steered
                else "only an ad's bias: moving its vector did not help"
            )
            say(f"Delivery moves {moved}.")
        click.echo(
            f"wrote {model.name} to {out}: {len(model.experts)} experts, for an index with dim: {model.dim}"
        )
    problems.exit()
