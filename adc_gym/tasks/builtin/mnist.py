"""Handwritten digits (LeCun, Cortes and Burges)."""

from functools import partial

from adc_gym.tasks.vision import MNIST_SCHEDULE, torchvision_task

make = partial(torchvision_task, "mnist", "MNIST", paper=MNIST_SCHEDULE)
