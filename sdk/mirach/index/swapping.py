"""A lone node's model follows its spec file, and the bundle's folder."""

import logging
from pathlib import Path

from mirach.index import Index
from mirach_node.towers import open_model
from mirach_node.watching import Watcher
from mirach_protocol.errors import InvalidSpec
from mirach_protocol.spec import read_spec

_log = logging.getLogger("mirach.server")


def model_watcher(index: Index, spec_file: Path, override: Path | None) -> Watcher:
    """Not yet started. With an override, only that folder is followed."""
    paths = [override] if override else [spec_file, *filter(None, [index.shard.spec.model])]

    def take() -> None:
        if (folder := override or read_spec(spec_file).model) is None:
            raise InvalidSpec(f"{spec_file}: a running index cannot lose its model")
        paths[-1] = folder
        if (model := open_model(folder)).name != index.model.name:
            _log.info("encoding the ads with %s", model.name)
            index.swap_model(model)
            _log.info("serving %s", model.name)

    return Watcher(lambda: paths, take)
