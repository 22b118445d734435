import pytest


@pytest.fixture(autouse=True)
def own_cache(cache):
    """Keep one test from finding the builds of another."""
