"""Batch descent: every step uses all the rows, wherever they live.

The default solver is gradient descent in a metric that undoes the columns' scales and correlations, with a
secant memory to correct what the metric gets wrong. `solver` is its loop; `guide` chooses directions and
decides when to renew the metric; `gram`, `diagonal` and `blocked` are the metrics.
"""
