import pytest

from tests import tiny


@pytest.fixture
def pairs():
    """These tests are about the whole corpus."""
    return tiny.pairs()
