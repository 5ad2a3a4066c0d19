import pytest

import jaxdial as jd


@pytest.fixture(scope="session")
def multiwoz(needs_data):
    needs_data("multiwoz")
    return jd.make("multiwoz")
