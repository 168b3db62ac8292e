"""The public functions behind the subcommands. Each runs on a workspace."""
