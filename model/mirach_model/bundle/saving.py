from pathlib import Path
from typing import Any

import torch

from mirach_model.bundle.description import DESCRIPTION, KIND, TEXT_ENCODER, WEIGHTS, Description
from mirach_model.bundle.folders import sealing, write_json, write_tensors
from mirach_model.data.dataset import Dataset
from mirach_model.towers.network import Network
from mirach_model.towers.sequence import standardised


@torch.no_grad()
def save_bundle(
    folder: Path,
    name: str,
    network: Network,
    data: Dataset,
    training: dict[str, Any],
    overwrite: bool = False,
) -> None:
    """Every known ad is stored as the history towers see it, so that a request runs no ad tower."""
    ads, users = data.ad_inputs, data.user_inputs
    parts = torch.arange(len(data.ads.ids)).split(1 << 16)
    arrays = {
        "catalogue": users.catalogue.keys,
        "ids": ads.ids.keys,
        "ad_tokens": ads.tokens.keys,
        "user_tokens": users.tokens.keys,
        "ad_knots": ads.knots.values,
        "user_knots": users.knots.values,
        "directions": data.directions,
    }
    tables = {key: torch.from_numpy(array) for key, array in arrays.items()} | {
        "catalogue_ads": torch.cat(
            [standardised(network.ads.content(data.ads.take(rows))) for rows in parts]
        ),
        "catalogue_sentences": data.ads.sentences,
    }
    description = Description(
        sizes=network.sizes,
        ad_fields=ads.fields,
        context=data.delivery.names,
        training=training,
        features=users.configs,
    )
    with sealing(folder, KIND, name, overwrite) as new:
        write_json(new / DESCRIPTION, description)
        write_tensors(new / WEIGHTS, network.state_dict() | tables)
        if data.encoder:
            data.encoder.save(new / TEXT_ENCODER)
