"""`python -m benchmarks NAME [--smoke]` runs `benchmarks.NAME.run`, and exits 1 if a target is missed."""

import importlib

import click

from benchmarks.report import Report


@click.command()
@click.argument("name")
@click.option("--smoke", is_flag=True, help="Tiny sizes: checks the answers, and ignores the targets.")
@click.option("--seed", default=1, show_default=True)
def main(name: str, smoke: bool, seed: int) -> None:
    report = Report()
    headline = importlib.import_module(f"benchmarks.{name}").run(report, smoke=smoke, seed=seed)
    print(headline)
    raise SystemExit(int(report.missed > 0 and not smoke))


if __name__ == "__main__":
    main()
