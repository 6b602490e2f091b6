"""Make a `flux alloc` or `flux batch` instance topology-aware as it starts (flux-topo).

A system instance has its graph checked instead. A task that raises stops the instance, so these
never do. Any other instance, and a job with neither GPUs nor class labels, imports nothing of ours.
"""

import contextlib
import functools
import json
import os
import re
import sys

import flux
import flux.job
from flux.modprobe import task

ETC = os.path.normpath(os.path.join(os.path.realpath(__file__), "..", "..", ".."))
BOOTSTRAP = os.path.join(ETC, "bootstrap.py")
FLUXION = "sched-fluxion-resource"
FEASIBILITY = "sched-fluxion-feasibility"
QMANAGER = "sched-fluxion-qmanager"
TIMEOUT = 30
IS_A_JOB = ["jobid", "parent-uri"]


def setup(context):
    # Modprobe refuses a name that it does not know, and Fluxion may not be installed.
    if context.modprobe.has_task(FLUXION):
        plant.before.append(FLUXION)
        check_order.before.append(FLUXION)
        complete_config.before.append(FLUXION)
    if context.modprobe.has_task(QMANAGER):
        replan.after.append(FLUXION)
        replan.before.append(QMANAGER)
    if context.modprobe.has_task(FEASIBILITY):
        module = context.modprobe.get_task(FEASIBILITY)
        module.run = functools.partial(load_feasibility, module.run)


def load_feasibility(load_stock, context):
    """Where jobs have alternatives, our service takes the place of Fluxion's module."""
    with contextlib.suppress(Exception):
        config = ask(context.handle, "config.get")
        if context.rank == 0 and config[FLUXION]["traverser"] == "flexible":
            find_package()
            from flux_topo.flux.config import SERVICE, wants_service

            if wants_service(config, nested=context.attr_get("jobid") is not None):
                ask(context.handle, "module.load", name=FEASIBILITY, path=SERVICE, args=[])
                return
    load_stock(context)


@task("topo-prepare", ranks="0", needs_attrs=IS_A_JOB)
def prepare(context):
    """Does the slow part beside the loading of the first modules."""
    try:
        parent = flux.Flux(context.attr_get("parent-uri"))
        job = flux.job.JobID(context.attr_get("jobid"))
        job_r = json.loads(ask(parent, "job-info.lookup", id=job, keys=["R"], flags=0)["R"])
        execution = job_r["execution"]
        has_gpus = any(entry["children"].get("gpu") for entry in execution["R_lite"])
        labelled = any(re.match(r"topo[0-9]+/", name) for name in execution.get("properties", ()))
        if has_gpus or labelled:
            find_package()
            from flux_topo.plugins.seed import Seed

            context.set("topo-seed", Seed(context.handle, job_r))
    except Exception as error:
        context.set("topo-seed", error)


@task(
    "topo-seed",
    ranks="0",
    after=["topo-prepare", "resource"],
    before=["job-manager"],
    needs=["resource"],
    needs_attrs=IS_A_JOB,
)
def plant(context):
    seed = context.get("topo-seed")
    own_r = None if seed is None else inherited_r(context.handle)
    if own_r is None:
        return
    try:
        trust_r(context)
        if isinstance(seed, Exception):
            raise seed
        fluxion = context.modprobe.get_task("sched").name.startswith("sched-fluxion")
        problem = seed.plant(context.handle, own_r, fluxion=fluxion)
    except Exception as error:  # The parent's labels stay: the job shell translates their ids.
        problem = str(error) or type(error).__name__
    if problem:
        warn(f"this instance will not align jobs: {problem}")


@task(
    "topo-order",
    ranks="0",
    after=["resource"],
    before=["job-manager"],
    needs=["resource"],
    needs_config=["bootstrap", "resource.path"],
)
def check_order(context):
    try:
        find_package()
        from flux_topo.plugins.host_order import drop_misordered_graph

        if problem := drop_misordered_graph(context.handle):
            warn(f"this instance will not align jobs: {problem}")
    except Exception as error:
        warn(f"the order of the hosts in R's graph was not checked: {error}")


@task(
    "topo-config",
    ranks="0",
    after=["resource", "topo-order"],
    before=["job-manager"],
    needs=["resource"],
    needs_config=["resource.path", "ingest.frobnicator.plugins"],
)
def complete_config(context):
    """A reload renews R's file, but not the config files that an older flux-topo installed.

    Under those, Fluxion would deny every waiting job that has alternatives.
    """
    try:
        config = ask(context.handle, "config.get")
        is_ours = "/ingest/topo.py" in ",".join(config["ingest"]["frobnicator"]["plugins"])
        if is_ours and "traverser" not in config.get(FLUXION, {}):
            find_package()
            from flux_topo.flux.broker import Broker
            from flux_topo.flux.config import with_alternatives

            broker = Broker(context.handle)
            broker.load_config(with_alternatives(config, broker.resources()))
    except Exception as error:
        warn(f"this instance may not align jobs: {error}")


@task(
    "topo-replan",
    ranks="0",
    after=["job-manager"],
    before=[],  # Tasks that leave this out share one list.
    needs=["job-manager"],
    needs_config=["resource.path", "ingest.frobnicator.plugins"],
)
def replan(context):
    """Jobs that waited through a restart know nothing of the nodes that it added."""
    try:
        find_package()
        from flux_topo.plugins.restart import replan_after_restart

        replan_after_restart(context.handle)
    except Exception as error:
        warn(f"waiting jobs were not planned again, and may land on reserved pools: {error}")


@task("topo-follow", ranks=">0", before=["resource", "job-ingest"], needs_attrs=IS_A_JOB)
def follow(context):
    """A follower fetches rank 0's config as it joins, but loads modules with the one it had."""
    with contextlib.suppress(OSError):
        config = ask(context.handle, "config.get")
        context.handle.rpc("broker.config-reload", config).wait_for(TIMEOUT).get()


@task("topo-shell", needs_env=["FLUX_SHELL_RC_PATH"])
def load_in_every_shell(context):
    """Without an install, a job that brings its own environment would run without the plugin."""
    if os.path.join(ETC, "shell") in os.environ["FLUX_SHELL_RC_PATH"].split(":"):
        with contextlib.suppress(OSError):
            stock = ask(context.handle, "attr.get", name="conf.shell_initrc")["value"]
            ours = os.path.join(ETC, "initrc.lua")
            if stock != ours:
                context.setenv("FLUX_TOPO_STOCK_INITRC", stock)
                context.handle.attr_set("conf.shell_initrc", ours)


def find_package():
    with open(BOOTSTRAP, "rb") as source:
        exec(source.read(), {"__file__": BOOTSTRAP, "__name__": "bootstrap"})


def warn(text):
    print("flux-topo:", *text.split(), file=sys.stderr)


def ask(handle, topic, **payload):
    return handle.rpc(topic, payload).wait_for(TIMEOUT).get()


def inherited_r(handle):
    """R, if it came from the parent. One from discovery comes only after every rank's rc1."""
    try:
        answer = ask(handle, "resource.get")
    except OSError:
        return None
    return answer["R"] if answer["method"] == "job-info" else None


def trust_r(context):
    """Followers check an R that was reloaded against hwloc, and not one from the parent.

    Ours is still the parent's, so it must drain no node that would otherwise have run jobs.
    """
    if context.attr_get("size") != "1":
        config = ask(context.handle, "config.get")
        if "verify" not in config.setdefault("resource", {}):
            config["resource"]["noverify"] = True
            context.handle.rpc("config.load", config).wait_for(TIMEOUT).get()
