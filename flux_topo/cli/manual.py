"""The man page and the completion scripts, made from the commands so that they cannot drift."""

from __future__ import annotations

import click
from click.shell_completion import get_completion_class
from click_man.core import generate_man_page

from flux_topo import __version__
from flux_topo.cli.commands import group

#: click answers a shell instead of running a command when this is set.
COMPLETE_VARIABLE = "_FLUX_TOPO_COMPLETE"

_COMPLETIONS = {
    "bash": "bash-completion/completions/flux-topo",
    "zsh": "zsh/site-functions/_flux-topo",
    "fish": "fish/vendor_completions.d/flux-topo.fish",
}
# roff would turn these into typographic marks, which no shell takes.
_PLAIN_MARKS = ".nh\n.ad l\n.tr '\\(aq`\\(ga-\\-\n"
_CLOSING = """\
.SH ENVIRONMENT
.IP FLUX_TOPO_CONFIG
The settings file, in place of topo.toml in Flux's etc/flux.
.IP FLUX_TOPO_SYSROOT
A directory that stands for / when sys, proc and dev are read.
.IP FLUX_TOPO_HOSTNAME
Stands for this node's name.
.IP FLUX_TOPO_LIBHWLOC
The library to load in place of libhwloc.so.15.
.SH FILES
.IP etc/flux/topo.toml
The site's settings. The file documents every key.
.SH "SEE ALSO"
flux(1), flux-alloc(1), flux-config-resource(5)
"""


def shared_files() -> dict[str, str]:
    """The text of each, by its path under a prefix's share directory."""
    files = {"man/man1/flux-topo.1": man_page()}
    for shell, path in _COMPLETIONS.items():
        kind = get_completion_class(shell)
        assert kind
        script = kind(group, {}, "flux-topo", COMPLETE_VARIABLE)
        files[path] = script.source_template % script.source_vars()
    return files


def man_page() -> str:
    """Join click-man's pages for all the commands into one."""
    top = click.Context(group, info_name="flux-topo")
    # Without a date, the page stays the same from one install to the next.
    title, _, page = str(generate_man_page(top, __version__, date=" ")).partition("\n")
    page = f"{title}\n{_PLAIN_MARKS}{page}.SH COMMANDS\n"
    for name in group.list_commands(top):
        command = group.get_command(top, name)
        assert command
        context = click.Context(command, top, name)
        body = generate_man_page(context).partition(".SH DESCRIPTION\n")[2]
        usage = " ".join(command.collect_usage_pieces(context))
        page += f'.SS "{name} {usage}"\n' + body.replace(".SH OPTIONS\n", "")
    return page.replace("\b\n", "") + _CLOSING
