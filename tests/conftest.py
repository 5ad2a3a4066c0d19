import os

import matplotlib
import pytest
from hypothesis import settings

import jaxdial as jd
from jaxdial import downloads
from jaxdial.workarounds import jit

matplotlib.use("agg")
settings.register_profile("quick", max_examples=40, derandomize=True, deadline=None, database=None)
settings.load_profile("quick")


@pytest.fixture(autouse=True)
def room_to_compile():
    """Lets programs go early and between tests, and so never amid one that counts compilations."""
    jit.make_room(share=0.35)


@pytest.fixture(scope="session")
def needs_data():
    """Call with a data set's name to skip the test where it is missing."""

    def require(name):
        if not downloads.is_present(name):
            stop = pytest.fail if os.environ.get("JAXDIAL_REQUIRE_DATA") else pytest.skip
            stop(f"needs the {name} data: run `jaxdial download {name}` or set JAXDIAL_DATA")

    return require


@pytest.fixture(scope="session")
def movie(needs_data):
    needs_data("movie")
    return jd.make("movie")
