import os

import pytest

from tests.support.cluster import ray_cluster


@pytest.fixture(scope="session")
def cluster():
    """The environment that reaches one real Ray cluster, which the tests share."""
    with ray_cluster() as reach:
        yield os.environ | reach
