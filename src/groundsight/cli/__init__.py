"""The command-line interface. Each subcommand parses its options and calls the public API."""

import io
import logging
import signal
import sys
import warnings
from typing import Annotated, NoReturn

import typer

from groundsight.cli import (
    classify,
    demo,
    evaluate,
    export,
    link,
    objects,
    pictures,
    plan,
    review,
    summarize,
    train,
)
from groundsight.cli import filter as filter_command
from groundsight.cli import map as map_command
from groundsight.cli.multi_value_option import MultiValueOptionCommand
from groundsight.errors import GroundsightError

app = typer.Typer(
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,  # rich tracebacks would print local variables
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"]},
)
app.command("map", cls=MultiValueOptionCommand)(map_command.run_map_command)
app.command("plan", cls=MultiValueOptionCommand)(plan.run_plan_command)
app.command("demo")(demo.run_demo_command)
app.command("objects")(objects.run_objects_command)
app.command("pictures")(pictures.run_pictures_command)
app.command("filter")(filter_command.run_filter_command)
app.command("link")(link.run_link_command)
app.command("classify")(classify.run_classify_command)
app.command("train")(train.run_train_command)
app.command("evaluate")(evaluate.run_evaluate_command)
app.command("review")(review.run_review_command)
app.command("summarize")(summarize.run_summarize_command)
app.command("export")(export.run_export_command)


def _print_version(is_requested: bool) -> None:
    if is_requested:
        from importlib.metadata import version

        typer.echo(f"groundsight {version('groundsight')}")
        raise typer.Exit


@app.callback()
def _declare_global_options(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, help="Show the version.")
    ] = False,
) -> None:
    """Map the use of buildings and sites from ground-level pictures and OpenStreetMap."""


def main() -> None:
    """Run the CLI. An expected error is printed on one line, and the exit status is 2."""
    logging.basicConfig(format="%(message)s")
    warnings.filterwarnings("ignore", module=r"PIL\.")  # such as for corrupt EXIF data
    # Raise SystemExit on SIGTERM, so that temporary files are removed and the run is rolled back.
    signal.signal(signal.SIGTERM, lambda signal_number, _: sys.exit(128 + signal_number))
    if isinstance(sys.stdout, io.TextIOWrapper):  # its encoding may not cover a path's characters
        sys.stdout.reconfigure(errors="backslashreplace")
    if len(sys.argv) == 1:
        sys.argv.append("--help")
    try:
        sys.exit(app(prog_name="groundsight", standalone_mode=False))
    except GroundsightError as error:
        _exit_with_error(str(error))
    except typer.TyperException as error:
        _exit_with_error(f"{error.format_message()} See `groundsight --help`.")
    except PermissionError as error:
        _exit_with_error(f"{error}: check its permissions, and close it in any other program.")
    except OSError as error:
        _exit_with_error(f"{error}: check the path, its permissions and the free disk space.")


def _exit_with_error(message: str) -> NoReturn:
    typer.echo(f"Error: {' '.join(message.splitlines())}", err=True)
    sys.exit(2)
