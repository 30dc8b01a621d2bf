"""Batch descent: every step uses all the rows, wherever they live.

The default solver is gradient descent in a metric that undoes the columns' scales and correlations, with a
secant memory to correct what the metric gets wrong. `solver` is its loop, and `guide` chooses directions
and decides when to renew the metric. `diagonal`, `blocked`, `gram` and `lasso` are the metrics, among which
`ladder` chooses. `newton`, `row_space` and `shortcuts` serve small, wide and L1 problems.
"""
