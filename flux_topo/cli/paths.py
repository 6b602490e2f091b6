"""Options and arguments that name a file or a directory."""

from __future__ import annotations

from functools import partial
from typing import Any

import click


class NonEmptyPath(click.Path):
    """Refuse "", which an unset shell variable gives. It must not pass for an option left out."""

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> Any:
        if value == "":
            self.fail("the path is empty", param, ctx)
        return super().convert(value, param, ctx)


# The code that opens the path reports a missing or unreadable file, with exit status 1.
path_option = partial(click.option, type=NonEmptyPath(readable=False))
path_argument = partial(click.argument, type=NonEmptyPath(readable=False))
