"""Estimators fill the observed `loss` and `support`."""

import numpy as np

from adc_gym.core.observation import Estimate
from adc_gym.core.state import Stateful
from adc_gym.estimates.fresh import FreshEvidence
from adc_gym.learners.base import Learner

ESTIMATORS = ("empirical", "fresh", "held-out", "pool", "none")


class Estimator(Stateful):
    """The estimator `none`, for agents that read no loss: both vectors stay zero, at no cost.

    Attributes:
        reads_log: Whether new items must be scored for it before they are learnt from.
    """

    reads_log = False

    def estimate(self, learner: Learner, evidence: FreshEvidence) -> Estimate:
        """Called once after the warm-up and once after each step."""
        zeros = np.zeros(len(learner.collection.index.counts))
        return Estimate(zeros, zeros)


class Fresh(Estimator):
    reads_log = True

    def estimate(self, learner: Learner, evidence: FreshEvidence) -> Estimate:
        return evidence.estimate()
