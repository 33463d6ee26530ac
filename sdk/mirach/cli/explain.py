from functools import partial
from typing import Any

import click
import msgspec

from mirach.cli._engine import answers, engine_options, open_engine, titled
from mirach.cli._inputs import Problems
from mirach.cli._options import FILE_OR_INPUT, json_option
from mirach_protocol.limits import MAX_ID
from mirach_protocol.replies import Explanation


@click.command(short_help="Say why an ad does or does not serve.")
@click.argument("ad_id", type=click.IntRange(0, MAX_ID))
@click.argument("requests", type=FILE_OR_INPUT)
@engine_options
@json_option(help="One JSON explanation a line.")
def command(ad_id: int, requests: str, as_json: bool, **options: Any) -> None:
    """Say why an ad does or does not serve, for each request in a file."""
    problems = Problems()
    for line, answer in answers(requests, partial(open_engine(problems, **options).explain, ad_id), problems):
        if as_json:
            click.echo(
                msgspec.json.encode(answer if isinstance(answer, Explanation) else {"error": str(answer)})
            )
        elif isinstance(answer, Explanation):
            for title, path in titled(f"{requests}:{line}", answer):
                click.echo(_text(title, path))
    problems.exit()


def _text(title: str, explanation: Explanation) -> str:
    lines = [f"{title}: ad {explanation.ad_id}: {explanation.reason}", f"  {explanation.message}"]
    if explanation.rejection and explanation.rejection not in explanation.message:
        lines.append(f"  its latest record was rejected: {explanation.rejection}")
    if explanation.experts:
        lines.append(f"  eCPM {explanation.ecpm:.6g}, relevance {explanation.relevance:.6g}")
        lines.append(f"  {'expert':>6}  {'gate':>6}  {'value':>10}")
        lines += [
            f"  {at:>6}  {each.gate:>6.1%}  {each.value:>10.4g}"
            for at, each in enumerate(explanation.experts)
        ]
    return "\n".join(lines) + "\n"
