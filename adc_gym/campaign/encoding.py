"""How a campaign's items become inputs."""

from dataclasses import replace

import numpy as np

from adc_gym.campaign.configuration import Setup
from adc_gym.campaign.io.read_pool import Pool
from adc_gym.data.encoders import MAX_CATEGORIES, TableEncoder, encoder_to_json, fit_encoder, square_images
from adc_gym.data.roles import is_perceptual
from adc_gym.errors import InputError
from adc_gym.tasks.assemble import TaskOptions


def with_encoder(pool: Pool, image_size: int | None) -> Pool:
    """The first pool fixes how inputs are scaled. Later ones may add categories."""
    setup = pool.setup
    rows = np.arange(len(pool.table))
    if "categories" in setup.encoder:
        kinds = dict.fromkeys(setup.encoder["categories"], "categorical")
        found = TableEncoder.fit(pool.table, rows, kinds, None).categories
        joined = {
            name: list(dict.fromkeys(old + found[name]))[:MAX_CATEGORIES]
            for name, old in setup.encoder["categories"].items()
        }
        encoder = setup.encoder | {"categories": joined}
    elif setup.encoder:
        encoder = setup.encoder
    elif setup.kind == "detection":
        encoder = encoder_to_json(square_images(image_size))
    else:
        encoder = encoder_to_json(fit_encoder(pool.table, rows, setup.columns, image_size, _backbone(setup)))
    return replace(pool, setup=replace(setup, encoder=encoder))


def with_backbone(setup: Setup) -> Setup:
    """After a change of model."""
    if _backbone(setup) and not is_perceptual(setup.columns):
        raise InputError(f"the pretrained model {setup.model!r} needs a text or an image column")
    return replace(setup, encoder=setup.encoder | {"backbone": _backbone(setup)})


def _backbone(setup: Setup) -> str | None:
    return None if setup.model == "none" or setup.kind == "detection" else TaskOptions(model=setup.model).backbone
