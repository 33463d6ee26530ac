from typing import Any

import click
import msgspec

from mirach.cli._engine import answers, engine_options, open_engine, titled
from mirach.cli._inputs import Problems
from mirach.cli._options import FILE_OR_INPUT, json_option
from mirach_protocol.replies import Reply


@click.command(short_help="Answer a file of requests, locally or from a server.")
@click.argument("requests", type=FILE_OR_INPUT)
@engine_options
@json_option(help="One JSON reply a line, in place of tables.")
def command(requests: str, as_json: bool, **options: Any) -> None:
    """Answer the requests in a JSON file, or on standard input if it is -."""
    problems = Problems()
    for line, reply in answers(requests, open_engine(problems, **options).search, problems):
        if as_json:
            # A refused request has a line too, so that replies stay in step with requests.
            click.echo(
                msgspec.json.encode(reply.to_dict() if isinstance(reply, Reply) else {"error": str(reply)})
            )
        elif isinstance(reply, Reply):
            for title, path in titled(f"{requests}:{line}", reply):
                click.echo(_table(title, path))
    problems.exit()


def _table(title: str, reply: Reply) -> str:
    lines = [f"{title}: {len(reply.ids):,} of {reply.eligible:,} eligible"]
    if reply.funnel:
        steps = msgspec.structs.asdict(reply.funnel).items()
        lines.append(" > ".join(f"{count:,} {step.replace('_', ' ')}" for step, count in steps))
    if reply.ids:
        width = max(len(str(max(reply.ids))), 2)
        lines.append(f"{'rank':>6}  {'ad':>{width}}  {'score':>12}")
        ranked = enumerate(zip(reply.ids, reply.scores, strict=True), 1)
        lines += [f"{rank:>6}  {ad:>{width}}  {score:>12.6g}" for rank, (ad, score) in ranked]
    return "\n".join(lines) + "\n"
