import io

import pytest
from matplotlib.figure import Figure


@pytest.fixture
def ax():
    """Axes that must be fit to render when the test ends."""
    figure = Figure(figsize=(6, 4), dpi=50, layout="constrained")
    yield figure.add_subplot()
    figure.savefig(io.BytesIO())


@pytest.fixture
def legend():
    return lambda ax: [text.get_text() for text in ax.get_legend().get_texts()]
