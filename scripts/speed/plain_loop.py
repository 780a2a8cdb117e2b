"""The yardstick of `scripts.speed.episode`: the paper's MNIST schedule in plain float32 PyTorch, without adc_gym.

It is untuned on purpose. Making it faster or slower changes the meaning of our published ratios.
"""

import math
import time
from dataclasses import dataclass
from pathlib import Path

import torch
from torch import Tensor, nn
from torch.nn.functional import cross_entropy
from torchvision.datasets import FashionMNIST

NUM_CLASSES = 10
PURCHASE_SIZE = 8
BUY_EVERY = 4
BATCH_SIZE = 32
SCORING_BATCH_SIZE = 256
UCB_ALPHA = 0.5
PIXEL_CENTRE = 100
PIXEL_SCALE = 75


@dataclass(frozen=True)
class Outcome:
    seconds: float  # Of the rounds, without loading or the final test.
    worst: float
    counts: list[int]


def make_cnn() -> nn.Module:
    return nn.Sequential(
        nn.Conv2d(1, 16, kernel_size=3, padding=1),
        nn.ReLU(),
        nn.MaxPool2d(2),
        nn.Conv2d(16, 32, kernel_size=3, padding=1),
        nn.ReLU(),
        nn.MaxPool2d(2),
        nn.Conv2d(32, 64, kernel_size=3, padding=1),
        nn.ReLU(),
        nn.MaxPool2d(2),
        nn.Flatten(),
        nn.Linear(64 * 3 * 3, NUM_CLASSES),
    )


def images_by_class(root: Path, device: str, *, train: bool) -> list[Tensor]:
    """Each class's images in a random order, shape (n, 1, 28, 28)."""
    data = FashionMNIST(root, train=train)
    order = torch.randperm(len(data))
    images = (data.data[order].unsqueeze(1).float() - PIXEL_CENTRE) / PIXEL_SCALE
    labels = data.targets[order]
    return [images[labels == label].to(device) for label in range(NUM_CLASSES)]


def predict(model: nn.Module, images: Tensor) -> Tensor:
    with torch.no_grad():
        return torch.cat([model(batch) for batch in images.split(SCORING_BATCH_SIZE)])


def class_loss(logits: Tensor, label: int) -> Tensor:
    return cross_entropy(logits, torch.full((len(logits),), label, device=logits.device))


def highest_upper_bound(model: nn.Module, stock: list[Tensor], counts: list[int], round_number: int) -> int:
    """UCB's choice, after scoring everything that has been collected."""
    bounds = []
    for label, count in enumerate(counts):
        loss = class_loss(predict(model, stock[label][:count]), label).item()
        bonus = math.sqrt(UCB_ALPHA * math.log(round_number) / (2 * count))
        bounds.append(loss + bonus)
    return bounds.index(max(bounds))


def run(root: Path, rule: str, *, rounds: int, seed: int, device: str = "cpu") -> Outcome:
    """One update per round, on a class that `rule` chooses: `ucb`, or `random`, which scores nothing."""
    torch.manual_seed(seed)
    stock = images_by_class(root, device, train=True)
    counts = [0] * NUM_CLASSES
    model = make_cnn().to(device)
    optimiser = torch.optim.Adam(model.parameters(), lr=1e-3, weight_decay=1e-4)
    cosine = torch.optim.lr_scheduler.CosineAnnealingLR(optimiser, T_max=rounds)

    start = time.perf_counter()
    for done in range(rounds):
        if 0 in counts:
            label = done // BUY_EVERY  # The first purchases visit each class in turn.
        elif rule == "ucb":
            label = highest_upper_bound(model, stock, counts, done + 1)
        else:
            label = int(torch.randint(NUM_CLASSES, size=()))
        if done % BUY_EVERY == 0:
            counts[label] = min(counts[label] + PURCHASE_SIZE, len(stock[label]))
        rows = torch.randint(counts[label], size=(BATCH_SIZE,), device=device)
        optimiser.zero_grad()
        class_loss(model(stock[label][rows]), label).backward()
        optimiser.step()
        cosine.step()
    next(model.parameters()).sum().item()  # It waits for a GPU to finish.
    seconds = time.perf_counter() - start

    accuracies = []
    for label, images in enumerate(images_by_class(root, device, train=False)):
        right = predict(model, images).argmax(dim=1) == label
        accuracies.append(right.float().mean().item())
    return Outcome(seconds, min(accuracies), counts)
