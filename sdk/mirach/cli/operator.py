import click
import yaml


@click.group()
def command() -> None:
    """Run RetrievalIndex and Feature resources in a Kubernetes cluster."""


@command.command()
def crds() -> None:
    """Print the CustomResourceDefinitions."""
    from mirach_operator.definitions.crds import crds

    click.echo(_to_yaml(crds()), nl=False)


class _Dumper(yaml.SafeDumper):
    def ignore_aliases(self, data: object) -> bool:
        return True


def _to_yaml(documents: list) -> str:
    return yaml.dump_all(documents, Dumper=_Dumper, sort_keys=False, width=110)
