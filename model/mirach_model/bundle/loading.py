"""A bundle is checked whole, and tried once, before anything serves from it."""

from os import PathLike
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from mirach_features import MemoryStore, Reader
from mirach_model.bundle.description import DESCRIPTION, KIND, TEXT_ENCODER, WEIGHTS, Description
from mirach_model.bundle.folders import Sealed
from mirach_model.bundle.model import Model
from mirach_model.inputs.scales import KNOTS
from mirach_model.inputs.sentences import SentenceEncoder
from mirach_model.towers.network import Network
from mirach_model.towers.sizes import Sizes

_LARGEST_WEIGHT = 1e4  # trained ones stay below 100, and no product of these overflows
_POINTERS = ("tokenizer_name_or_path", "base_model_name_or_path")  # that the encoder's library follows
_PRODUCT_TABLES = ("catalogue_ads", "catalogue_sentences", "directions")


def load_model(folder: str | PathLike[str]) -> Model:
    """Raises InvalidBundle, naming the cause."""
    sealed = Sealed(Path(folder), KIND)
    description, tensors = sealed.json(DESCRIPTION, Description), sealed.tensors(WEIGHTS)
    encoder = None
    if description.sizes.sentences:
        _encoder_folder(sealed)
        encoder = SentenceEncoder(lambda: _encoder_folder(sealed))
    try:
        network = Network(description.sizes)
        weights = {key: tensors.pop(key) for key in network.state_dict() if key in tensors}
        network.load_state_dict(weights, assign=True)
        _check_tables(tensors, description.sizes)
        for key, each in (weights | {key: tensors[key] for key in _PRODUCT_TABLES}).items():
            if each.dtype != torch.float32 or (each.abs() > _LARGEST_WEIGHT).any():
                raise ValueError(f"{key} is not float32 of at most {_LARGEST_WEIGHT:g}")
        model = Model(sealed.name, description, network, tensors, encoder)
        _try(model)
    except (ValueError, RuntimeError, LookupError) as error:
        raise sealed.error(f"its parts do not fit: {' '.join(str(error).split())[:300]}") from None
    return model


def _encoder_folder(sealed: Sealed) -> str:
    folder = sealed.subfolder(TEXT_ENCODER)
    for file in folder.rglob("*config.json"):
        config = sealed.json(name := file.relative_to(sealed.path).as_posix(), dict)
        for key in filter(config.get, _POINTERS):
            raise sealed.error(f"{name}: {key} names files outside the bundle")
    return str(folder.absolute())


def _check_tables(tables: dict[str, Tensor], sizes: Sizes) -> None:
    ads = len(tables["catalogue"]) + 1
    expected = {
        "catalogue": (torch.int64, ads - 1),
        "ids": (torch.int64, sizes.ids - 1),
        "ad_tokens": (torch.int64, sizes.ad_tokens - 1),
        "user_tokens": (torch.int64, sizes.user_tokens - 1),
        "ad_knots": (torch.float64, sizes.ad_numbers, KNOTS),
        "user_knots": (torch.float64, sizes.user_numbers, KNOTS),
        "catalogue_ads": (torch.float32, ads, sizes.dim),
        "catalogue_sentences": (torch.float32, ads, sizes.sentences),
        "directions": (torch.float32, sizes.sentences + 1, tables["directions"].shape[1]),
    }
    for key, (dtype, *shape) in expected.items():
        if tables[key].dtype != dtype or list(tables[key].shape) != shape:
            raise ValueError(f"{key} is not {dtype} of shape {shape}")
        if key not in _PRODUCT_TABLES and (tables[key][..., 1:] < tables[key][..., :-1]).any():
            raise ValueError(f"{key} is not in order")


def _try(model: Model) -> None:
    batch = Reader(MemoryStore(), features=model.feature_configs).read_many([{}])
    experts = model.encode_arrays(model.user_inputs.arrays(batch))
    ad = model.encode_ads(model.read_ads([0], [None]), [None])
    if not all(np.isfinite(each).all() for each in (*experts, *ad)):
        raise ValueError("it gives NaN or infinity")
