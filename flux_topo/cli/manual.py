"""The man page and the completion scripts, made from the commands so that they cannot drift."""

from __future__ import annotations

import inspect
from collections.abc import Iterator

import click
from click.shell_completion import get_completion_class

from flux_topo import __version__
from flux_topo.cli.commands import group

#: click answers a shell instead of running a command when this is set.
COMPLETE_VARIABLE = "_FLUX_TOPO_COMPLETE"

_COMPLETIONS = {
    "bash": "bash-completion/completions/flux-topo",
    "zsh": "zsh/site-functions/_flux-topo",
    "fish": "fish/vendor_completions.d/flux-topo.fish",
}
_CLOSING = {
    "ENVIRONMENT": {
        "FLUX_TOPO_CONFIG": "The settings file, in place of topo.toml in Flux's etc/flux.",
        "FLUX_TOPO_SYSROOT": "A directory that stands for / when sys, proc and dev are read.",
        "FLUX_TOPO_HOSTNAME": "Stands for this node's name.",
        "FLUX_TOPO_LIBHWLOC": "The library to load in place of libhwloc.so.15.",
    },
    "FILES": {"etc/flux/topo.toml": "The site's settings. The file documents every key."},
}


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
    return "\n".join(_page()) + "\n"


def _page() -> Iterator[str]:
    top = group.make_context("flux-topo", [], resilient_parsing=True)
    yield f'.TH FLUX\\-TOPO 1 "" "flux\\-topo {__version__}" "Flux Command Reference"'
    yield from (".nh", ".ad l", ".SH NAME")
    yield "flux\\-topo \\- topology\\-aware GPU scheduling and verification for Flux"
    yield ".SH SYNOPSIS"
    for name in "flux\\-topo", "flux topo":
        yield from (f"\\fB{name}\\fR \\fICOMMAND\\fR [\\fIOPTIONS\\fR]", ".br")
    yield ".SH DESCRIPTION"
    yield from _paragraphs(group.help)
    yield ".SH COMMANDS"
    for name in group.list_commands(top):
        command = group.get_command(top, name)
        assert command
        context = click.Context(command, top, name)
        yield f'.SS "{_escape(" ".join((name, *command.collect_usage_pieces(context))))}"'
        yield from _paragraphs(command.help)
        options = (p for p in command.params if isinstance(p, click.Option))
        records = (option.get_help_record(context) for option in options)
        yield from _terms(dict(filter(None, records)))
    for title, terms in _CLOSING.items():
        yield f".SH {title}"
        yield from _terms(terms)
    yield from ('.SH "SEE ALSO"', "flux(1), flux\\-alloc(1), flux\\-config\\-resource(5)")


def _paragraphs(text: str | None) -> Iterator[str]:
    for i, paragraph in enumerate(inspect.cleandoc(text or "").split("\n\n")):
        if i:
            yield ".PP"
        first, *rest = paragraph.splitlines()
        if first.strip() == "\b":  # click's mark for lines that are not to be filled
            yield from (".nf", *map(_escape, rest), ".fi")
        else:
            yield _escape(" ".join(paragraph.split()))


def _terms(terms: dict[str, str]) -> Iterator[str]:
    for term, meaning in terms.items():
        yield from (".TP", f"\\fB{_escape(term)}\\fR", _escape(meaning))


def _escape(text: str) -> str:
    """roff would turn these into typographic marks, which no shell takes."""
    marks = {"\\": "\\e", "-": "\\-", "'": "\\(aq", "`": "\\(ga", '"': "\\(dq", "~": "\\(ti"}
    escaped = "".join(marks.get(c, c if c.isascii() else f"\\[u{ord(c):04X}]") for c in text)
    return "\\&" + escaped if escaped.startswith(".") else escaped
