import pytest

import hglib as hg


@pytest.fixture(scope="session")
def cache():
    return hg.Cache()


@pytest.fixture(scope="session")
def folds(small):
    return hg.folds(small["y"], groups=small["groups"], repetitions=1)


@pytest.fixture(scope="session")
def result(small, cache):
    return hg.conditional_gain(**small, cache=cache, repetitions=1, n_boot=1000)
