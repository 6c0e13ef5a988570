import gc
import os

import pytest

os.environ.setdefault("OMP_NUM_THREADS", "1")  # the workers share the cores


@pytest.fixture(autouse=True, scope="session")
def runs_draw_no_figures():
    """They would take longer than the tests' tiny runs. tests/report/test_figures.py draws them."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("recbole_fair.experiment.store.DRAWN_KINDS", set())
        yield


@pytest.fixture(autouse=True, scope="module")
def pages_have_blank_figures(request):
    """Drawing a page's figures takes longer than a tiny run too. Modules marked `draws` draw them."""
    with pytest.MonkeyPatch.context() as patch:
        if not request.node.get_closest_marker("draws"):
            patch.setattr("recbole_fair.report.formats.drawing.draw", blank_drawings)
        yield


def blank_drawings(figures, pdf=False):
    return {figure: {"svg": b'<svg viewBox="0 0 1 1"></svg>', "pdf": b""} for figure in figures}


@pytest.fixture(autouse=True)
def collections_skip_what_earlier_tests_left():
    """A run collects garbage after each model. Walking all libraries' objects outlasts a tiny run."""
    gc.collect()
    gc.freeze()


@pytest.fixture(autouse=True, scope="session")
def no_anomaly_detection():
    """Test modules import RecBole's sequential models, which turn it on."""
    import torch

    torch.autograd.set_detect_anomaly(False)
