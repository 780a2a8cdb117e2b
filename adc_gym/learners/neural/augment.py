"""The plain augmentation of the papers: shifts, a blank patch and mirrors, drawn apart for each image."""

import torch
from torch import Tensor

_MIRROR_LEAST_ITEMS = 8
_MIRROR_LEAD = 2.5
_SIDE_PER_SHIFT = 12
_SIDE_PER_PATCH_RADIUS = 6


def augment(images: Tensor, may_mirror: Tensor, generator: torch.Generator) -> Tensor:
    """Shift each image by up to 1/12 of its side, blank a patch of 1/3, and mirror half of those allowed.

    All three are one gather: the edge is repeated, and the patch takes the colour at its centre.
    """
    count, channels, height, width = images.shape
    draws = torch.rand((5, count, 1), generator=generator, device=images.device)
    row_shift, patch_row, column_shift, patch_column, mirror = draws

    def along(side: int, shift: Tensor, patch: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Where each pixel along one side is read from, whether it is in the patch, and the patch's centre."""
        reach = side // _SIDE_PER_SHIFT
        radius = side // _SIDE_PER_PATCH_RADIUS
        if not reach:  # On so small an image the patch would hide too much.
            radius -= 1
        grid = torch.arange(side, device=images.device)
        centre = (patch * side).long()
        moved = (grid + (shift * (2 * reach + 1)).long() - reach).clamp_(0, side - 1)
        return moved, (grid - centre).abs_() <= radius, centre

    rows, in_rows, row = along(height, row_shift, patch_row)
    columns, in_columns, column = along(width, column_shift, patch_column)
    columns = torch.where(may_mirror[:, None] & (mirror < 0.5), width - 1 - columns, columns)
    pixels = (rows * width)[:, :, None] + columns[:, None]
    pixels = torch.where(in_rows[:, :, None] & in_columns[:, None], (row * width + column)[:, None], pixels)
    return images.flatten(2).gather(2, pixels.view(count, 1, -1).expand(-1, channels, -1)).view(images.shape)


def keeps_identity(labels: Tensor, predicted: Tensor, num_classes: int) -> Tensor:
    """Per class, whether its mirrored images are mostly still taken for it, and far more than for any other.

    True for cats and shirts; false for a 2, which turns into a 5, and for an arrow that points left.
    """
    pairs, counts = torch.stack([labels, predicted]).unique(dim=1, return_counts=True)
    same = pairs[0] == pairs[1]
    zeros = counts.new_zeros(num_classes)
    kept = zeros.index_add(0, pairs[0], counts * same)
    rival = zeros.scatter_reduce(0, pairs[0], counts * ~same, "amax")
    total = labels.bincount(minlength=num_classes)
    return (total >= _MIRROR_LEAST_ITEMS) & (2 * kept >= total) & (kept >= _MIRROR_LEAD * rival)
