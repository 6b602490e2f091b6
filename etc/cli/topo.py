"""The --topo-* options of flux run, submit, bulksubmit, alloc and batch.

Flux loads this for every submission, so it imports nothing of flux-topo. The rewrite checks the
values, for API users too.
"""

import flux
from flux.cli.plugin import CLIPlugin


class TopoPlugin(CLIPlugin):
    """Say how a job's cores and GPUs should lie.

    --topo-policy=prefer            as local as is free when the job can start (the default)
    --topo-policy=wait              as local as the hardware allows, or wait
    --topo-policy=restricted        the fewest domains that could hold a slot, or wait
    --topo-policy=single-numa-node  one domain for each slot, or wait
    --topo-policy=none              as without flux-topo
    --topo-together                 all of the job's slots on a node in one domain
    --topo-nic                      only domains with a fast NIC of their own
    --topo-linked                   only GPUs with NVLink or XGMI between them, in each slot
    --topo-gpu=POOL[,POOL]          only GPUs of these pools; flux topo status lists them
    --topo-gpu=40gb                 only GPUs with at least this much memory
    --topo-share                    a share of a GPU, with no isolation from other jobs
    --topo-switch                   all of the job's -N nodes under one leaf switch, or wait
    """

    def __init__(self, prog, prefix="topo"):
        super().__init__(prog, prefix=prefix)
        self._frobnicators = None
        self.add_option(
            "--policy",
            type=str.lower,
            choices=("prefer", "wait", "best-effort", "restricted", "single-numa-node", "none"),
            metavar="NAME",
            help="prefer, wait, restricted, single-numa-node or none",
        )
        self.add_option("--gpu", metavar="POOL|MEMORY", help="GPU pools, or the least GPU memory")
        self.add_option("--together", action="store_true", help="one domain on each node")
        self.add_option("--nic", action="store_true", help="only domains with a fast NIC")
        self.add_option("--linked", action="store_true", help="each slot's GPUs linked")
        self.add_option("--share", action="store_true", help="a share of a GPU; no isolation")
        self.add_option("--switch", action="store_true", help="all nodes under one leaf switch")

    def modify_jobspec(self, args, jobspec):
        # Under --cc and bulksubmit, Flux hands over a copy that has lost the options of plugins.
        args = getattr(args, "_orig_args", args)
        for name in "policy", "gpu", "together", "nic", "share", "linked", "switch":
            value = getattr(args, f"topo_{name}", None)
            if value in (None, False):
                continue
            jobspec.setattr(f"system.topo.{name}", value)
            promises = value not in ("prefer", "wait", "best-effort", "none")
            if promises and not args.dry_run and not self._rewrites():
                raise ValueError(f"--topo-{name} needs flux-topo's rewrite, which is not on here")

    def _rewrites(self):
        """Without the rewrite, the job would run as if the option had not been given."""
        if self._frobnicators is None:
            ingest = flux.Flux().rpc("config.get").get().get("ingest", {}).get("frobnicator", {})
            self._frobnicators = (
                "" if ingest.get("disable") else ",".join(ingest.get("plugins", ()))
            )
        return "/ingest/topo.py" in self._frobnicators
