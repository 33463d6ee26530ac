import multiprocessing
from concurrent.futures import ProcessPoolExecutor
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import click
import msgspec

from mirach.cli._engine import answers
from mirach.cli._inputs import Problems
from mirach.cli._options import FILE_OR_INPUT, json_option, seconds_option
from mirach.cli._target import client_tls_options, open_client

if TYPE_CHECKING:
    from mirach.cli._traffic import Tally, Traffic
    from mirach_protocol.wire.channels import Tls

_PERCENTILES = {"p50": 50, "p90": 90, "p99": 99, "p99.9": 99.9, "max": 100}
_BAR_WIDTH = 40


@click.command(short_help="Load-test a server, and show its latencies.")
@click.argument("requests", type=FILE_OR_INPUT)
@click.option(
    "--target", metavar="HOST:PORT", default="127.0.0.1:7400", show_default=True, help="A node or router."
)
@click.option(
    "--rate",
    type=click.FloatRange(0, 1e6, min_open=True),
    default=100,
    show_default=True,
    metavar="PER_SECOND",
    help="Requests a second, in all.",
)
@seconds_option("--duration", 10, "How long to send.")
@seconds_option("--timeout", 1, "Each request's deadline.")
@click.option(
    "--processes",
    type=click.IntRange(1, 256),
    default=1,
    show_default=True,
    help="One sends about 5,000 requests a second.",
)
@click.option(
    "--connections",
    type=click.IntRange(1, 256),
    default=1,
    show_default=True,
    help="For each process. A node with --fronts needs several.",
)
@client_tls_options()
@json_option(help="One JSON object, in place of the table.")
def command(
    requests: str, target: str, tls: "Tls | None", processes: int, as_json: bool, **shape: Any
) -> None:
    """Send a file's requests over and over at a steady rate, and show the latencies.

    The exit status is 1 if any request was invalid, failed or could not be sent.
    """
    from mirach.cli._traffic import Traffic
    from mirach_protocol.wire.requests import encode_request

    problems = Problems()
    encoded = answers(requests, lambda request: encode_request(request)[0], problems)
    if not (messages := [data for _, data in encoded if isinstance(data, bytes)]):
        raise click.ClickException(f"{requests}: no valid request")
    if problem := open_client(target, tls).stats().problem:
        raise click.ClickException(f"{target} is not ready: {problem}")
    traffic = Traffic(target, tls, messages, **shape)
    click.echo(f"Sending {traffic.rate:,g} requests/s to {target} for {traffic.duration_s:g} s", err=True)
    summary = _summary(tally := _send(traffic, processes), traffic)
    click.echo(msgspec.json.encode(summary) if as_json else _table(summary, tally))
    if tally.unsent:
        click.echo(
            f"{tally.unsent:,} requests were never sent: this machine fell behind; try --processes", err=True
        )
    problems.count += tally.unsent + len(tally.examples)
    problems.exit()


def _send(traffic: "Traffic", processes: int) -> "Tally":
    from mirach.cli._traffic import Tally, send

    if processes == 1:
        return send(traffic)
    context, share, total = (
        multiprocessing.get_context("spawn"),
        replace(traffic, rate=traffic.rate / processes),
        Tally(),
    )
    with context.Manager() as shared, ProcessPoolExecutor(processes, context) as pool:
        barrier = shared.Barrier(processes)
        for part in [pool.submit(send, share, seed, barrier) for seed in range(processes)]:
            total.add(part.result())
    return total


def _summary(tally: "Tally", traffic: "Traffic") -> dict[str, Any]:
    latencies = {name: tally.percentile_s(percent) for name, percent in _PERCENTILES.items()}
    return {
        "sent": tally.statuses.total(),
        "unsent": tally.unsent,
        "answered_per_s": tally.statuses["OK"] / traffic.duration_s,
        "statuses": dict(tally.statuses.most_common()),
        "latency_ms": {name: 1000 * seconds for name, seconds in latencies.items() if seconds},
        "histogram": [{"up_to_ms": 1000 * bound_s, "count": count} for bound_s, count in tally.histogram()],
    }


def _table(summary: dict[str, Any], tally: "Tally") -> str:
    lines = [f"{summary['sent']:,} sent; {summary['answered_per_s']:,.0f} a second answered in time"]
    for status, count in summary["statuses"].items():
        share = count / summary["sent"]
        lines.append(f"  {status:<18} {count:>9,} {share:>7.1%}  {tally.examples.get(status, '')}".rstrip())
    if rows := summary["histogram"]:
        tallest = max(row["count"] for row in rows)
        lines += ["", f"  {'up to':>11} {'answered':>9}"]
        for row in rows:
            bar = "#" * -(-_BAR_WIDTH * row["count"] // tallest)
            lines.append(f"  {row['up_to_ms']:>8.2f} ms {row['count']:>9,}  {bar}".rstrip())
        lines += ["", "   ".join(f"{name} {ms:.2f} ms" for name, ms in summary["latency_ms"].items())]
    return "\n".join(lines)
