from collections.abc import Sequence
from pathlib import Path
from typing import Any

import click
import msgspec

from mirach.cli._inputs import Problems, say
from mirach.cli._logs import file_options, read_logs
from mirach.cli._options import FOLDER, backend_option, json_option, model_option


@click.command(short_help="Measure a model on held-out clicks.")
@model_option(required=True)
@file_options
@click.option(
    "--report", type=click.Path(dir_okay=False, path_type=Path), help="Write an .html file with plots."
)
@json_option(help="Print the figures as JSON.")
@click.option("--against", type=FOLDER, multiple=True, help="An earlier bundle to compare with. Repeatable.")
@click.option(
    "--dot-product/--no-dot-product",
    default=True,
    show_default=True,
    help="Train one to compare with, which takes about as long as the model did.",
)
@click.option(
    "--validation", is_flag=True, help="Use the validation clicks. Tune on these, not on the test's."
)
@click.option(
    "--requests", type=click.IntRange(1), default=5000, show_default=True, help="The most clicks to rank."
)
@backend_option
def command(
    model: Path,
    report: Path | None,
    as_json: bool,
    against: Sequence[Path],
    dot_product: bool,
    validation: bool,
    requests: int,
    backend: str,
    **files: Any,
) -> None:
    """Measure a model on the clicks that its training held out, and on any newer ones."""
    from mirach.index import Index
    from mirach_model.bundle import load_model
    from mirach_model.evaluation.report import page
    from mirach_model.evaluation.run import evaluate, provenance
    from mirach_model.evaluation.table import lines

    if report and not (report.suffix.lower() in (".html", ".htm") and report.parent.is_dir()):
        raise click.UsageError("--report takes an .html file, in a folder that exists")
    problems = Problems()
    result = evaluate(
        model,
        read_logs(problems=problems, ad_column=provenance(load_model(model)).recipe.ad_column, **files),
        lambda dim: Index(dim, backend=backend),
        against=against,
        dot_product=dot_product,
        most_requests=requests,
        validation=validation,
        say=say,
    )
    click.echo(msgspec.json.encode(result).decode() if as_json else "\n".join(lines(result)))
    if report:
        try:
            report.write_text(page(result, files["events"].name), "utf-8", "replace")
        except OSError as error:
            raise click.ClickException(f"{report}: {error.strerror}") from None
    problems.exit()
