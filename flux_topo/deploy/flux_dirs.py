"""The directories in which a Flux installation looks for plugins, config and commands."""

from __future__ import annotations

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

from flux_topo.files import StrPath
from flux_topo.flux.broker import run_flux
from flux_topo.flux.config import has_rewrite


class Places(NamedTuple):
    #: Flux's confdir, such as /etc/flux.
    etc: Path
    commands: Path
    share: Path

    @classmethod
    def of_prefix(cls, prefix: StrPath) -> Places:
        top = Path(os.path.abspath(prefix))
        etc = Path("/etc") if top in (Path("/usr"), Path("/")) else top / "etc"
        top = Path("/usr") if top == Path("/") else top
        return cls(etc / "flux", top / "libexec/flux/cmd", top / "share")

    @classmethod
    def of_flux(cls) -> Places:
        """Return the directories of the `flux` on PATH."""
        etc, commands, manuals = map(_builtin, ("confdir", "exec_path", "man_path"))
        return cls(etc, commands, manuals.parent)

    @property
    def shell_plugin(self) -> Path:
        return self.etc / "shell/lua.d/topo.lua"

    @property
    def startup_task(self) -> Path:
        return self.etc / "modprobe/rc1.d/topo.py"

    @property
    def submission_plugin(self) -> Path:
        return self.etc / "cli/plugins/topo.py"

    @property
    def rewrite(self) -> Path:
        return self.etc / "ingest/topo.py"

    @property
    def mapper(self) -> Path:
        return self.etc / "sdexec/flux_topo_mapper.py"

    @property
    def libexec(self) -> Path:
        return self.commands.parent

    @property
    def crontab(self) -> Path:
        return self.etc / "system/cron.d/topo.cron"

    @property
    def config(self) -> Path:
        """Our config file. Its name sorts last, since a later array replaces an earlier one."""
        return self.etc / "system/conf.d/zz-topo.toml"

    @property
    def settings(self) -> Path:
        return self.etc / "topo.toml"

    @property
    def manifest(self) -> Path:
        return self.etc / "topo-install.json"

    @property
    def kept(self) -> Path:
        """The folder with the files that install has replaced."""
        return self.etc / "topo-install.kept"


def installed_rewrite(config: Mapping[str, Any]) -> Path | None:
    """The stub that install made, unless `config` names a frobnicator of ours already."""
    if has_rewrite(config):
        return None
    path = Places.of_flux().rewrite
    return path if path.is_file() else None


def _builtin(name: str) -> Path:
    return Path(run_flux("config", "builtin", name).strip().split(":")[0])
