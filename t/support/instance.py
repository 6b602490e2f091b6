"""A real Flux instance that stays up while a test drives it from outside."""

import time

from harness.instance import Instance, started

__all__ = ["Instance", "eventually", "sandbox", "started"]


def sandbox(*options, env=None):
    return started("flux-topo", "sandbox", *options, "--", env=env)


def eventually(condition, timeout=60):
    """The first true value of `condition()`."""
    deadline = time.monotonic() + timeout
    while not (value := condition()):
        assert time.monotonic() < deadline, "timed out"
        time.sleep(0.05)
    return value
