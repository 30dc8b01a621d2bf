"""Trains a small NumPy neural network on handwritten digits, by mini-batch Nesterov.

The digits come with scikit-learn. Run it with ``python examples/digits_network.py``.
"""

import numpy as np
from scipy.special import log_softmax
from sklearn.datasets import load_digits
from sklearn.model_selection import train_test_split

import schuss

PIXELS, HIDDEN, CLASSES = 64, 32, 10
SIZES = [PIXELS * HIDDEN, HIDDEN, HIDDEN * CLASSES, CLASSES]


def forward(parameters, images):
    """The hidden layer, the weights that lead on from it, and the log-probability of each digit."""
    first, first_bias, second, second_bias = np.split(parameters, np.cumsum(SIZES)[:-1])
    second = second.reshape(HIDDEN, CLASSES)
    hidden = np.tanh(images @ first.reshape(PIXELS, HIDDEN) + first_bias)
    return hidden, second, log_softmax(hidden @ second + second_bias, axis=1)


def loss_and_gradient(parameters, images, digits):
    """The mean log loss of a batch, and its gradient by back-propagation."""
    hidden, second, log_probability = forward(parameters, images)
    truth = np.eye(CLASSES)[digits]
    at_output = (np.exp(log_probability) - truth) / len(digits)
    at_hidden = at_output @ second.T * (1 - hidden**2)
    parts = images.T @ at_hidden, at_hidden.sum(axis=0), hidden.T @ at_output, at_output.sum(axis=0)
    return -(truth * log_probability).sum() / len(digits), np.concatenate([part.ravel() for part in parts])


def main():
    images, digits = load_digits(return_X_y=True)
    train_images, test_images, train_digits, test_digits = train_test_split(
        images / 16, digits, random_state=0
    )
    result = schuss.minimize(
        loss_and_gradient,
        np.random.default_rng(0).normal(scale=0.1, size=sum(SIZES)),
        jac=True,
        data=(train_images, train_digits),
        batch_size=32,
        rule="nesterov",
        max_iter=30,
        tol=0,
        random_state=0,
    )
    accuracy = np.mean(forward(result.x, test_images)[2].argmax(axis=1) == test_digits)
    print(f"Training loss {result.fun:.4f} after {result.nit} epochs. Held-out accuracy {accuracy:.1%}.")
    return accuracy


if __name__ == "__main__":
    main()
