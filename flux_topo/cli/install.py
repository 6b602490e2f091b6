"""``flux-topo install``."""

from __future__ import annotations

from collections.abc import Callable
from pathlib import Path
from typing import Any

import click

from flux_topo.cli.manual import shared_files
from flux_topo.cli.paths import NonEmptyPath
from flux_topo.deploy.flux_dirs import Places
from flux_topo.deploy.install import Installation, Step, private_folder


def location_options(function: Callable[..., None]) -> Callable[..., None]:
    """The options that install and uninstall share."""
    folder: Any = {"type": NonEmptyPath(file_okay=False, path_type=Path), "metavar": "DIR"}
    for option in (
        click.option("--dry-run", is_flag=True, help="Only say what would be done."),
        click.option("--root", default="/", help="A staging root [/].", **folder),
        click.option("--prefix", help="Flux's prefix [that of `flux`].", **folder),
    ):
        function = option(function)
    return function


def places_of(prefix: Path | None) -> Places:
    return Places.of_prefix(prefix) if prefix else Places.of_flux()


def print_steps(steps: list[Step], dry_run: bool) -> None:
    for action, path in steps:
        click.echo(f"{'would ' * dry_run}{action} {click.format_filename(path)}")


@click.command()
@location_options
def command(prefix: Path | None, root: Path, dry_run: bool) -> None:
    """Put the plugins and the settings where Flux finds them.

    Run it on every node, login nodes too. It changes none of the site's files, and adds the
    rewrite after the site's own frobnicators. `flux topo reload` then loads the graph.

    \b
    Examples:
      flux-topo install --dry-run
      flux-topo install --prefix /usr --root "$DESTDIR"
    """
    installation = Installation(places_of(prefix), root)
    print_steps(installation.install(shared_files(), dry_run=dry_run), dry_run)
    if folder := private_folder():
        click.echo(f"flux-topo: other users' jobs cannot read flux-topo in {folder}", err=True)
