import asyncio
import re
from collections.abc import Sequence
from pathlib import Path

import click
import yaml

from mirach.cli._options import PATH
from mirach.cli.features.options import only_option, samples_option


@click.group(invoke_without_command=True, short_help="Run indexes in a Kubernetes cluster.")
@click.option("--image", metavar="IMAGE", help="For pods without a GPU, unless an index names its own.")
@click.option("--gpu-image", metavar="IMAGE", help="For GPU nodes.  [default: --image]")
@click.option("--namespace", "namespaces", multiple=True, help="One to watch. Repeatable.  [default: all]")
@click.option("--port", type=click.IntRange(1, 65535), help="Answer /healthz over HTTP, for probes.")
@click.option("--host", default="0.0.0.0", show_default=True, help="Where --port listens.")
def command(
    image: str | None, gpu_image: str | None, namespaces: tuple[str, ...], port: int | None, host: str
) -> None:
    """Run the RetrievalIndex and Feature resources of a Kubernetes cluster.

    It uses its pod's credentials, or else KUBECONFIG.
    """
    if click.get_current_context().invoked_subcommand:
        return
    if not image:
        raise click.UsageError("Missing option '--image'.")
    from mirach_operator.index import Images
    from mirach_operator.running.program import run
    from mirach_protocol.telemetry.logs import json_logs

    health_url = f"http://{f'[{host}]' if ':' in host else host}:{port}/healthz" if port else None
    with json_logs("mirach-operator"):
        asyncio.run(run(Images(image, gpu_image or image), namespaces, health_url))


@command.command()
def crds() -> None:
    """Print the CustomResourceDefinitions."""
    from mirach_operator.definitions.crds import crds

    click.echo(_to_yaml(crds()), nl=False)


@command.command(short_help="Print Feature resources, for kubectl apply.")
@click.argument("paths", nargs=-1, required=True, type=PATH)
@click.option("--index", required=True, metavar="NAME", help="The RetrievalIndex whose Redis gets them.")
@samples_option
@only_option
def features(paths: Sequence[Path], index: str, samples: Path | None, names: Sequence[str]) -> None:
    """Check the features in Python files, JSON configs or folders, and print a resource for each good one."""
    from mirach.cli.features.choice import definitions_in
    from mirach.cli.features.printing import finish
    from mirach_features import Samples, check
    from mirach_operator.definitions.exports import feature_resource

    definitions, faults = definitions_in(paths, names)
    configs, more = check(definitions, Samples.from_file(samples) if samples else None)
    click.echo(_to_yaml([feature_resource(config, index) for config in configs]), nl=False)
    finish(faults + more)


class _Dumper(yaml.SafeDumper):
    def ignore_aliases(self, data: object) -> bool:
        return True


# kubectl reads more words as numbers and booleans than PyYAML does, such as 1e5 and y. These get quotes too.
_Dumper.add_implicit_resolver("tag:yaml.org,2002:float", re.compile(r"[-+.0-9]|[yYnN]$"), None)


def _to_yaml(documents: list) -> str:
    return yaml.dump_all(documents, Dumper=_Dumper, sort_keys=False, width=110)
