"""Run a two-node Ray cluster until stdin is closed, and print its address and a raylet PID."""

import json
import sys
from unittest.mock import patch

from ray.cluster_utils import Cluster

FAST_HEALTH_CHECK_CONFIG = {"health_check_initial_delay_ms": 0, "health_check_period_ms": 1000}

cluster = Cluster()
# Even with usage statistics off, the API server contacts Ray's vendor and cloud metadata servers.
with patch("ray._private.node.Node.start_api_server"):
    cluster.add_node(
        include_dashboard=False, no_monitor=True, _system_config=FAST_HEALTH_CHECK_CONFIG
    )
[raylet] = cluster.add_node().all_processes["raylet"]
print(json.dumps({"address": cluster.address, "second_node_pid": raylet.process.pid}), flush=True)
sys.stdin.read()
cluster.shutdown()
