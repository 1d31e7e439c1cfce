import contextlib
import itertools

import pytest
from cluster import Cluster, Namespace

NUMBERS = itertools.count()


@pytest.fixture(scope="session")
def cluster(tmp_path_factory):
    with contextlib.closing(Cluster(tmp_path_factory.mktemp("cluster"))) as running:
        yield running


@pytest.fixture
def namespace(cluster):
    return Namespace(cluster, f"team-{next(NUMBERS)}")
