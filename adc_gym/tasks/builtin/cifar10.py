"""Small colour photographs (Krizhevsky, Nair and Hinton)."""

from functools import partial

from adc_gym.tasks.vision import CIFAR_SCHEDULE, torchvision_task

make = partial(torchvision_task, "cifar10", "CIFAR10", paper=CIFAR_SCHEDULE)
