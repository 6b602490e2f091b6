import os
import shutil
import signal
import sys
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

settings.register_profile(
    "seeded",
    derandomize=True,
    database=None,
    deadline=None,
    max_examples=60,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")

# The tests drive this environment's flux-topo, with default settings, outside any instance.
os.environ["PATH"] = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
for name in [name for name in os.environ if name.startswith("FLUX_")]:
    del os.environ[name]
os.environ["FLUX_TOPO_CONFIG"] = os.devnull
os.environ.pop("PYTHONDONTWRITEBYTECODE", None)  # Or each of thousands of commands compiles anew.
os.environ["SHELL"] = "/bin/sh"  # Under a broker, bash would run the user's .bashrc for each step.
os.environ["FLUX_IPADDR_INTERFACE"] = "lo"
signal.signal(signal.SIGHUP, signal.SIG_DFL)  # Under nohup, the commands would ignore it too.


def pytest_addoption(parser):
    parser.addoption("--soak", action="store_true", help="also run the tests marked soak")
    parser.addoption(
        "--require-flux", action="store_true", help="fail where tests would skip for lack of Flux"
    )


def pytest_configure(config):
    if config.getoption("--require-flux") and not shutil.which("flux"):
        raise pytest.UsageError("--require-flux: flux is not on PATH, so its tests would skip")


def pytest_runtest_setup(item):
    if item.get_closest_marker("flux") and not shutil.which("flux"):
        pytest.skip("flux is not on PATH")
    if item.get_closest_marker("soak") and not item.config.getoption("--soak"):
        pytest.skip("runs only with --soak")
