"""Loops that know only the value and gradient at a point. Functions and linear models share them."""
