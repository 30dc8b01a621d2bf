"""Data as an objective: linear models, without the scikit-learn face."""
