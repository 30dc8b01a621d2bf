import io

import numpy as np
import pytest
from matplotlib import font_manager
from matplotlib.figure import Figure
from sklearn.linear_model import LogisticRegression

from schuss import plot

KANA = "の"
"""Of the fonts that come with Matplotlib, STIX has this letter and the default one does not."""


@pytest.mark.filterwarnings("error::UserWarning")
@pytest.mark.parametrize("width", [1, 2, 3])
def test_letters_come_from_any_installed_font(ax, width):
    X = np.random.RandomState(0).randn(20, width)
    y = np.where(X[:, 0] > 0, KANA, "b")
    plot.fit(LogisticRegression().fit(X, y), X, y, ax=ax, feature_names=[KANA] * width, target_name=KANA)
    ax.figure.savefig(io.BytesIO())
    assert len(ax.xaxis.label.get_fontfamily()) == 2


def test_a_letter_in_no_font_gets_advice(monkeypatch):
    fonts = [font for font in font_manager.fontManager.ttflist if font.name == "DejaVu Sans"]
    monkeypatch.setattr(font_manager.fontManager, "ttflist", fonts)
    with pytest.warns(UserWarning, match="Install one"):
        plot.loss({KANA: [3, 2]}, ax=Figure().add_subplot())
