"""Stochastic and mini-batch descent."""

from schuss.linear.stochastic.guide import EpochGuide
from schuss.linear.stochastic.textbook import epochs_at_given_rate

__all__ = ["EpochGuide", "epochs_at_given_rate"]
