"""``flux topo reload``."""

from __future__ import annotations

import click

from flux_topo.cli.diff import change_lines
from flux_topo.cli.paths import path_argument
from flux_topo.cli.progress import counter
from flux_topo.deploy.reload import Endangered, reload
from flux_topo.deploy.reload_risks import Risk
from flux_topo.deploy.reload_target import Current, Selection, with_topology, without_graph
from flux_topo.flux.broker import Broker
from flux_topo.graph.diff import Description, differences, read_description
from flux_topo.graph.lanes import layout_of
from flux_topo.model import hostlist
from flux_topo.model.resources import ResourceSet
from flux_topo.settings import load_settings
from flux_topo.survey.ask import grouped


@click.command()
@path_argument("source", required=False)
@click.option("--hosts", metavar="HOSTLIST", help="Change only these hosts.")
@click.option("--pool", "pools", multiple=True, metavar="POOL", help="Only hosts with such GPUs.")
@click.option("--off", is_flag=True, help="Go back to a flat graph. Implies --wait.")
@click.option("--wait", is_flag=True, help="Wait for endangered jobs, with the rewrite off.")
@click.option("--force", is_flag=True, help="Reload now, even if that endangers jobs.")
@click.option("--dry-run", is_flag=True, help="Only say what would change, and who is endangered.")
def command(
    source: str | None,
    hosts: str | None,
    pools: tuple[str, ...],
    off: bool,
    wait: bool,
    force: bool,
    dry_run: bool,
) -> None:
    """Give a running instance the graph, or take it away.

    The topology comes from SOURCE, an inventory directory or an R file, or else from the nodes.
    Running jobs carry on, and a reload that would endanger a job is refused. Where the config has
    resource.path, that file is replaced, so the change outlasts a restart.

    \b
    Examples:
      flux topo reload
      flux topo reload nodes/ --hosts 'n[0-15]'
      flux topo reload --off
    """
    if off and source:
        raise click.UsageError("give SOURCE or --off, not both")
    if wait and force:
        raise click.UsageError("give --wait or --force, not both")
    if hosts is not None and not hosts.strip():
        raise click.UsageError("--hosts names no host")
    selection = Selection(hostlist.parse(hosts or ""), [pool.lower() for pool in pools])
    # Going back must work even with a broken settings file.
    settings = None if off else load_settings()
    description = read_description(source, settings) if source and settings else None
    broker = Broker()
    broker.require_owner("reload")
    current = Current.read(broker)
    if settings is None:
        target = without_graph(current, selection)
    else:
        with counter("nodes have answered") as progress:
            target = with_topology(current, description, settings, selection, progress)
    for line in grouped(target.skipped, current.resources):
        click.echo(f"flux-topo: left as it was: {line}", err=True)
    changes = differences(Description(current.resources, {}), Description(target.resources, {}))
    for line in change_lines(changes):
        click.echo(line)
    try:
        waiter = _Waiter() if wait or off else None
        outcome = reload(current, target.resources, force=force, wait=waiter, dry_run=dry_run)
    except Endangered as error:
        _print_risks(error.risks)
        raise
    _print_risks(outcome.risks)
    for path in outcome.files:
        click.echo(f"{'would replace' if dry_run else 'replaced'} {path}")
    click.echo(f"{'would load' if dry_run else 'loaded'}: {_summary(target.resources)}")


class _Waiter:
    def __init__(self) -> None:
        self._told: set[Risk] = set()

    def __call__(self, risks: list[Risk]) -> None:
        if not self._told:
            click.echo("the rewrite is off until these jobs are done; Ctrl-C gives up", err=True)
        for risk in risks:
            if risk not in self._told:
                click.echo(f"waiting for {risk}", err=True)
        self._told.update(risks)


def _print_risks(risks: list[Risk]) -> None:
    for risk in risks:
        click.echo(f"at risk: {risk}")


def _summary(resources: ResourceSet) -> str:
    graph = "a graph with lanes" if layout_of(resources).types else "a flat graph"
    return f"{graph}, and topology for {len(resources.labels)} of {len(resources.hosts)} hosts"
