"""Stochastic and mini-batch descent."""

from schuss.linear.stochastic.textbook import epochs_at_given_rate

__all__ = ["epochs_at_given_rate"]
