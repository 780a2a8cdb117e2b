"""Ten kinds of clothing (Xiao, Rasul and Vollgraf)."""

from functools import partial

from adc_gym.tasks.vision import MNIST_SCHEDULE, torchvision_task

make = partial(torchvision_task, "fashion-mnist", "FashionMNIST", paper=MNIST_SCHEDULE)
