"""Support for several values after one `--pictures` option."""

from typing import Any

from typer.core import TyperCommand


class MultiValueOptionCommand(TyperCommand):
    """A command that accepts `--pictures A B`."""

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        """Expand `--pictures A B` to `--pictures A --pictures B`, then parse the arguments."""
        expanded_args: list[str] = []
        for argument in args:
            follows_source = expanded_args[-2:-1] == ["--pictures"]
            if follows_source and not argument.startswith("-"):
                expanded_args.append("--pictures")
            expanded_args.extend(
                argument.split("=", 1) if argument.startswith("--pictures=") else [argument]
            )
        return list(super().parse_args(ctx, expanded_args))
