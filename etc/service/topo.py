"""Answer feasibility checks, and change the policy of waiting jobs (flux-topo)."""

import os
import runpy

runpy.run_path(os.path.join(os.path.dirname(os.path.realpath(__file__)), "..", "bootstrap.py"))

from flux_topo.plugins.service import mod_main  # noqa: E402, F401
