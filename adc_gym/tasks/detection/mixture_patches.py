"""The `mdn` detector: a mixture head with SSD's anchors, on the cached features of the default detector."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torchvision.ops import box_convert

from adc_gym.data.patches import NUM_SEMANTIC
from adc_gym.tasks.detection.cells import by_cell, cell_centres
from adc_gym.tasks.detection.mixture import NUM_COMPONENTS, Mixture, MixtureDetector, mixtures, num_outputs
from adc_gym.tasks.detection.patch_head import PatchDetector, Pyramid, to_features

_DROPOUT = 0.2
_COARSE_GRIDS = (8, 5, 3)  # For large objects, the pyramid's coarsest map is pooled to these cells a side.
_SCALES = (0.07, 0.17, 0.33, 0.55, 0.78)  # The side of a square anchor on each map, as a share of the image.
_SHAPES = ((1, 1), (1.25, 1.25), (1.41, 0.71), (0.71, 1.41))  # Each anchor's width and height, in those sides.


class MixturePatches(MixtureDetector):
    """As in the default detector, the pyramid finds objects of any class, and a linear layer on DINOv2 names them."""

    tolerates_bfloat16 = True
    embed_items = PatchDetector.embed_items

    def __init__(self, num_classes: int) -> None:
        super().__init__()
        self.dropout = nn.Dropout2d(_DROPOUT)
        self.pyramid = Pyramid()
        coarse_width, middle_width, fine_width = Pyramid.widths
        widths = [middle_width + 4 * fine_width] + [coarse_width] * (1 + len(_COARSE_GRIDS))
        self.heads = nn.ModuleList(nn.Linear(width, len(_SHAPES) * num_outputs(num_classes=0)) for width in widths)
        self.namer = nn.Linear(NUM_SEMANTIC, NUM_COMPONENTS * 2 * num_classes)
        nn.init.zeros_(self.namer.weight)

    def mixtures_and_anchors(self, images: Tensor) -> tuple[Mixture, Mixture, Tensor]:
        features = self.dropout(to_features(images))
        coarse, middle, fine = self.pyramid(features)
        maps = [torch.cat([middle, F.pixel_unshuffle(fine, 2)], 1), coarse]
        maps += [F.adaptive_avg_pool2d(coarse, grid) for grid in _COARSE_GRIDS]
        outputs = torch.cat([head(by_cell(each)) for head, each in zip(self.heads, maps, strict=True)], 1)
        of_offsets, of_background = mixtures(outputs.view(len(images), -1, num_outputs(num_classes=0)), num_classes=0)

        # The anchors of a cell share their class logits, apart from the background's.
        patch_names = self.namer(features[:, :NUM_SEMANTIC].movedim(1, 3)).movedim(3, 1)
        names = torch.cat([by_cell(F.adaptive_avg_pool2d(patch_names, each.shape[3])) for each in maps], 1)
        means, variance_logits = names.float().unflatten(2, (2, NUM_COMPONENTS, -1)).unbind(2)
        of_classes = Mixture(
            of_background.weight_logits,
            torch.cat([of_background.means, means.repeat_interleave(len(_SHAPES), 1)], 3),
            torch.cat([of_background.variance_logits, variance_logits.repeat_interleave(len(_SHAPES), 1)], 3),
        )
        anchors = torch.cat([_anchors(each, scale) for each, scale in zip(maps, _SCALES, strict=True)])
        return of_offsets, of_classes, anchors


def _anchors(maps: Tensor, scale: float) -> Tensor:
    """The corners of each cell's anchors in turn."""
    centres = cell_centres(maps)[:, None]
    sizes = (scale * centres.new_tensor(_SHAPES)).clamp(max=1)
    return box_convert(torch.cat(torch.broadcast_tensors(centres, sizes), 2).flatten(0, 1), "cxcywh", "xyxy")
