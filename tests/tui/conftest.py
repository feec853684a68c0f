import pytest

from tests.support.api import serving
from tests.support.relay import relayed
from tests.support.transcripts import claude, lately, prompt, reply


@pytest.fixture
def three(home):
    """Sessions 1 (quince) and 2 (medlar) are recent, in that order; 3 (damson) is archived."""
    for number, fruit in ((3, "damson"), (2, "medlar"), (1, "quince")):
        lines = [prompt(number * 10, f"{fruit} jam"), reply(number * 10 + 1, f"{fruit} answer", output=100_000)]
        claude(home.claude, number, lines if number == 3 else lately(lines, 10 + number))
    home.sync()


@pytest.fixture
def server(home, three):
    with serving(home, "--no-sync") as started:
        yield started


@pytest.fixture
def relay(server):
    with relayed(server) as started:
        yield started


@pytest.fixture(params=["store", "server"])
def source(request, home):
    """What to give `top`: nothing, for the store itself, or the URL of a server that follows the agents' files."""
    if request.param == "store":
        yield None
    else:
        with serving(home) as started:
            yield started.url
