"""The ways in which augmentation can change an image, batched with a separate amount for each image."""

import math
from enum import IntEnum

import torch
import torch.nn.functional as F
from torch import Tensor

# What each change does at an amount of 1.
_SHIFT = 1 / 12  # Of the side, rounded down to whole pixels.
_ROTATION = math.radians(15)
_ZOOM = 0.15  # The logarithm of the factor, as for stretch and contrast.
_STRETCH = 0.12
_SHEAR = 0.25
_BEND = 0.035  # The standard deviation of each knot's movement, as a share of the side.
_CONTRAST = 0.4
_BRIGHTNESS = 0.1  # Of the image's own range, as for tint.
_TINT = 0.1
_PATCH = 1 / 3  # Of the side.

_BEND_KNOTS = 4  # Along each side.
_GRID_SIDE = 2  # `grid_sample` counts from -1 to 1.


class Change(IntEnum):
    """The columns of `amounts`. Those from `ROTATE` to `BEND` interpolate between pixels."""

    MIRROR = 0
    ACROSS = 1
    DOWN = 2
    ROTATE = 3
    ZOOM = 4
    STRETCH = 5
    SHEAR = 6
    BEND = 7
    CONTRAST = 8
    BRIGHTNESS = 9
    TINT = 10
    PATCH = 11


def change_images(images: Tensor, amounts: Tensor, generator: torch.Generator) -> Tensor:
    """Apply every change to every image, each by its own amount.

    Args:
        images: Shape (n, C, H, W); bytes, or floats on any scale.
        amounts: Shape (n, len(Change)), from -1 to 1, where 0 changes nothing. `MIRROR` and `PATCH` happen in full
            at any positive amount, and not at all otherwise.
        generator: Draws the bend's shape, the tint's colour and the patch's place.

    Returns:
        New images of the same shape, type and device.
    """
    changed = _move(images.float(), amounts, generator)
    changed = _relight(changed, amounts, generator)
    changed = _blank(changed, amounts[:, Change.PATCH] > 0, generator)
    if not images.is_floating_point():
        changed.round_()
    if images.dtype == torch.uint8:
        changed.clamp_(0, 255)
    return changed.to(images.dtype)


def _move(images: Tensor, amounts: Tensor, generator: torch.Generator) -> Tensor:
    """All the geometric changes in one resampling, which repeats the edge."""
    count, _, height, width = images.shape
    knots = torch.randn((count, 2, _BEND_KNOTS**2), generator=generator, device=images.device)
    knots *= _GRID_SIDE * _BEND * amounts[:, Change.BEND, None, None]
    coefficients = torch.cat([_affine(amounts, height, width), knots], 2)
    grid = coefficients @ _grid_basis(height, width, images.device)
    grid = grid.view(count, 2, height, width).permute(0, 2, 3, 1)
    return F.grid_sample(images, grid, padding_mode="border", align_corners=False)


def _affine(amounts: Tensor, height: int, width: int) -> Tensor:
    """Matrices of shape (n, 2, 3) from a pixel's (x, y, 1) to the (x, y) that it is read from."""
    angle = _ROTATION * amounts[:, Change.ROTATE]
    zoom = _ZOOM * amounts[:, Change.ZOOM]
    stretch = _STRETCH * amounts[:, Change.STRETCH]
    shear = _SHEAR * amounts[:, Change.SHEAR]
    x_scale = (zoom + stretch).exp() * torch.where(amounts[:, Change.MIRROR] > 0, -1, 1)
    y_scale = (zoom - stretch).exp()
    cos = angle.cos()
    sin = angle.sin()
    entries = [
        x_scale * cos,
        x_scale * (shear * cos - sin) * (height / width),
        _whole_pixels(amounts[:, Change.ACROSS], width),
        y_scale * sin * (width / height),
        y_scale * (shear * sin + cos),
        _whole_pixels(amounts[:, Change.DOWN], height),
    ]
    return torch.stack(entries, 1).view(-1, 2, 3)


def _whole_pixels(amounts: Tensor, side: int) -> Tensor:
    """A shift that blurs nothing. Uniform amounts make every number of pixels equally likely."""
    reach = int(side * _SHIFT)
    pixels = (amounts * (reach + 0.5)).round().clamp(-reach, reach)
    return pixels * (_GRID_SIDE / side)


def _grid_basis(height: int, width: int, device: torch.device) -> Tensor:
    """Each pixel's x, y and 1, then how far it follows each knot: shape (3 + knots, H * W)."""
    xs = (torch.arange(width, device=device) + 0.5) * (_GRID_SIDE / width) - 1
    ys = (torch.arange(height, device=device) + 0.5) * (_GRID_SIDE / height) - 1
    ones = xs.new_ones((height, width))
    places = torch.stack([xs * ones, ys[:, None] * ones, ones])
    knots = torch.eye(_BEND_KNOTS**2, device=device).view(1, -1, _BEND_KNOTS, _BEND_KNOTS)
    pulls = F.interpolate(knots, (height, width), mode="bicubic", align_corners=True)[0]
    return torch.cat([places, pulls]).flatten(1)


def _relight(images: Tensor, amounts: Tensor, generator: torch.Generator) -> Tensor:
    """Contrast, brightness and tint, relative to each image's own mean and range so that any scale will do."""
    pixels = images.flatten(2)
    mean = pixels.mean((1, 2))[:, None]
    span = (pixels.amax((1, 2)) - pixels.amin((1, 2)))[:, None]
    colour = torch.randn(pixels.shape[:2], generator=generator, device=images.device)
    colour -= colour.mean(1, keepdim=True)
    gain = (_CONTRAST * amounts[:, Change.CONTRAST, None]).exp()
    lift = _BRIGHTNESS * amounts[:, Change.BRIGHTNESS, None] + _TINT * amounts[:, Change.TINT, None] * colour
    offset = (1 - gain) * mean + lift * span
    return (pixels * gain[:, :, None]).add_(offset[:, :, None]).view(images.shape)


def _blank(images: Tensor, wanted: Tensor, generator: torch.Generator) -> Tensor:
    """Fill a patch of each wanted image with the colour at the patch's centre."""
    count, _, height, width = images.shape
    row, in_rows = _random_span(count, height, generator)
    column, in_columns = _random_span(count, width, generator)
    colour = images[torch.arange(count, device=images.device), :, row, column]
    inside = (in_rows & wanted[:, None])[:, None, :, None] & in_columns[:, None, None, :]
    return torch.where(inside, colour[:, :, None, None], images)


def _random_span(count: int, side: int, generator: torch.Generator) -> tuple[Tensor, Tensor]:
    """The centres of patches along one side, shape (n,), and which pixels they cover, shape (n, side)."""
    centres = torch.randint(side, (count,), generator=generator, device=generator.device)
    distances = (torch.arange(side, device=generator.device) - centres[:, None]).abs()
    return centres, distances <= int(side * _PATCH / 2)
