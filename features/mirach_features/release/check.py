"""Compiles and validates features, each as if it were alone."""

from collections.abc import Iterable

from mirach_features.definition.config import Config
from mirach_features.definition.feature import Definition, Feature, config_of
from mirach_features.definition.files import Fault
from mirach_features.release.samples import Samples
from mirach_protocol.errors import InvalidInput


def compile_each(definitions: Iterable[Definition]) -> tuple[list[Config], list[Fault]]:
    """The configs that pass the type check, and the faults of the rest."""
    configs: dict[str, Config] = {}
    faults = []
    for definition in definitions:
        name = str(
            definition.get("name", "") if isinstance(definition, dict) else getattr(definition, "name", "")
        )
        try:
            config = config_of(definition)
            if configs.setdefault(name, config).version != config.version:
                raise InvalidInput("another feature has this name")
        except InvalidInput as error:
            faults.append(
                Fault(name, str(error), definition.place if isinstance(definition, Feature) else "")
            )
    faulty = {fault.name for fault in faults}
    return [config for name, config in configs.items() if name not in faulty], list(dict.fromkeys(faults))


def check(
    definitions: Iterable[Definition], samples: Samples | None = None
) -> tuple[list[Config], list[Fault]]:
    """The configs that also pass on the samples, and the faults of the rest."""
    definitions = list(definitions)
    configs, faults = compile_each(definitions)
    failed = (samples or Samples()).faults(configs)
    places = {str(each.name): each.place for each in definitions if isinstance(each, Feature)}
    faults += [Fault(name, reason, places.get(name, "")) for name, reason in failed.items()]
    return [config for config in configs if config.name not in failed], faults
