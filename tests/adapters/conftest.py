import pytest

import moorage


@pytest.fixture
def store(home, on_each_backend):
    """The user's own, so that the commands see what an adapter writes."""
    with moorage.open() as opened:
        yield opened
