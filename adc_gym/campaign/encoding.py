"""How a campaign's items become inputs, and the defaults that follow from that."""

from dataclasses import replace
from typing import Any

import numpy as np

from adc_gym.campaign.configuration import UNDECIDED, Setup
from adc_gym.campaign.io.read_pool import Pool
from adc_gym.data.default_backbones import default_backbone, with_backbone
from adc_gym.data.encoders import encoder_from_json, encoder_to_json, fit_encoder
from adc_gym.data.image_encoders import shrinking, square_images
from adc_gym.data.images import typical_size
from adc_gym.data.roles import is_perceptual
from adc_gym.data.spelling import find_values
from adc_gym.data.table_encoder import MAX_CATEGORIES, TableEncoder
from adc_gym.data.tables import Table
from adc_gym.errors import InputError
from adc_gym.learners.training import SAMPLING_PICKERS
from adc_gym.tasks.objectives import Classification
from adc_gym.tasks.options import HEAD, TaskOptions


def with_encoder(pool: Pool, image_size: int | None) -> Pool:
    """The first pool fixes how inputs are scaled. Later ones may add categories."""
    setup = pool.setup
    rows = np.arange(len(pool.table))
    if "categories" in setup.encoder:
        kinds = dict.fromkeys(setup.encoder["categories"], "categorical")
        found = TableEncoder.fit(pool.table, rows, kinds, None).categories
        joined = {}
        for name, old in setup.encoder["categories"].items():
            new = [value for value, place in zip(found[name], find_values(found[name], old), strict=True) if place < 0]
            joined[name] = (old + new)[:MAX_CATEGORIES]
        encoder = setup.encoder | {"categories": joined}
    elif setup.encoder:
        encoder = setup.encoder
    elif setup.kind == "detection":
        encoder = encoder_to_json(square_images(pool.table, image_size))
    else:
        encoder = encoder_to_json(fit_encoder(pool.table, rows, setup.columns, image_size, None))
    return replace(pool, setup=replace(setup, encoder=encoder))


def with_defaults(setup: Setup, table: Table, picker: str | None, image_size: int | None, device: str | None) -> Setup:
    """A new campaign's model, picker and metric, where the user has named none."""
    if setup.kind == "detection":
        from adc_gym.tasks.detection.build import DEFAULT_DETECTOR, PATCH_DETECTORS  # It takes a second to import.

        setup = replace(setup, model=setup.model or DEFAULT_DETECTOR)
        if picker is None and setup.model in PATCH_DETECTORS:
            setup = replace(setup, picker=Classification.default_picker)
        return for_model(setup, table, image_size, device)
    if setup.model is None and picker not in SAMPLING_PICKERS:
        is_pretrained = default_backbone(table, np.arange(len(table)), setup.columns, image_size, device)
        setup = replace(setup, model=HEAD if is_pretrained or not setup.image_column else None)
    if picker is None and setup.model != "none":
        setup = replace(setup, picker=Classification.default_picker)
    if setup.metric is None and setup.kind == "classification":
        setup = replace(setup, metric=UNDECIDED)
    return for_model(setup, table, image_size, device)


def shrinking_notes(pool: Pool) -> list[str]:
    column = pool.setup.image_column
    if column is None or pool.setup.kind == "detection" or pool.setup.model == "none":
        return []
    size = typical_size(pool.table, column).astype(int).tolist()
    return shrinking(size, encoder_from_json(pool.setup.encoder))


def for_model(setup: Setup, table: Table, image_size: int | None, device: str | None) -> Setup:
    """With the pretrained encoder that its model takes, if any. `table` has some of the items."""
    encoder: Any = encoder_from_json(setup.encoder)
    if setup.kind == "detection":
        from adc_gym.tasks.detection.build import encoder_for

        return replace(setup, encoder=encoder_to_json(encoder_for(setup.model, encoder)))
    options = TaskOptions(model=setup.model)
    backbone = None
    if setup.model not in (None, "none") and options.takes_features:
        backbone = options.backbone or default_backbone(table, np.arange(len(table)), setup.columns, image_size, device)
    if backbone and not is_perceptual(setup.columns):
        raise InputError(f"the pretrained model {setup.model!r} needs a text or an image column")
    encoder = with_backbone(encoder, backbone, with_characters=backbone is not None and options.estimator is None)
    return replace(setup, encoder=encoder_to_json(encoder))
