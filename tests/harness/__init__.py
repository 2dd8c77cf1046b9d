"""Real parts for tests: PostgreSQL, the three services and a gRPC caller."""

from tests.harness.api import Api
from tests.harness.cluster import Cluster
from tests.harness.waiting import until

__all__ = ["Api", "Cluster", "until"]
