"""Joining or starting a Ray cluster, without a word to any cloud's metadata address."""

import os
import socket
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any
from unittest import mock

from yarl import URL

from ...errors import BagrankError

os.environ["RAY_USAGE_STATS_ENABLED"] = "0"

try:
    import ray
    from ray.exceptions import RayActorError, RayError
    from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy
except ModuleNotFoundError as error:
    raise BagrankError("--ray needs an extra. Install bagrank with the extra `ray`.") from error

__all__ = ["NodeAffinitySchedulingStrategy", "RayActorError", "RayError", "connected", "private_cluster", "ray"]


def _nothing(*_: object, **__: object) -> None:
    return None


PATCHES: dict[str, object] = {
    # The dashboard's process asks which cloud it is in, even with the dashboard and usage reporting off.
    "ray._private.node.Node.start_api_server": _nothing,
    # A node that has a TPU asks Google's metadata address for its type.
    "ray._private.accelerators.tpu._get_tpu_metadata": _nothing,
    # Without this, a node listens on the machine's outward address.
    "ray._private.ray_constants.ENABLE_RAY_CLUSTER": False,
}
"""Private names of Ray. Read its source for others like them before you raise its bound in pyproject.toml."""


@contextmanager
def private_cluster() -> Iterator[None]:
    """A cluster that is started inside this listens on loopback, and asks no metadata address."""
    with ExitStack() as patches:
        for name, replacement in PATCHES.items():
            try:
                patches.enter_context(mock.patch(name, replacement))
            except (AttributeError, ImportError) as error:
                raise BagrankError(
                    f"Ray {ray.__version__} has no {name}, so a local cluster can't be kept private and was not "
                    "started. Install bagrank with the extra `ray`, which chooses a release that works."
                ) from error
        # For the nodes' own processes. Despite its name, it works on every system.
        patches.enter_context(mock.patch.dict(os.environ, RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER="0"))
        yield


@contextmanager
def connected(address: str) -> Iterator[int]:
    """Join a cluster, or start one on this machine for the address `local`. Gives the number of its cores."""
    options: dict[str, Any] = {"logging_level": "ERROR", "log_to_driver": False}
    try:
        if address == "local":
            with private_cluster():
                ray.init("local", include_dashboard=False, **options)
        else:
            if address != "auto":  # Ray itself would try for many minutes
                head = URL(address if "://" in address else f"//{address}")
                socket.create_connection((head.host, head.port or 0), timeout=10).close()
            ray.init(address, **options)
    except (OSError, ValueError, RuntimeError) as error:
        raise BagrankError(f"Can't join Ray at {address}: {error}. Give its head's HOST:PORT, or `local`.") from error
    try:
        yield max(1, int(ray.cluster_resources().get("CPU", 0)))
    finally:
        ray.shutdown()
