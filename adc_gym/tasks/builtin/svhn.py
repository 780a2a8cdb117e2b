"""House numbers (Netzer et al.). The paper does not use them, so they take its CIFAR-10 schedule."""

from functools import partial

from adc_gym.tasks.vision import CIFAR_SCHEDULE, torchvision_task

make = partial(torchvision_task, "svhn", "SVHN", paper=CIFAR_SCHEDULE)
