"""docs/reference.md lists exactly the public interface."""

import inspect
import re

from support.manual_pages import CLI, REPOSITORY_ROOT, extract_code_spans, extract_table_rows

import groundsight as gs
from groundsight.pictures.sources import ONLINE_SOURCES

REFERENCE = REPOSITORY_ROOT / "docs" / "reference.md"


def list_option_names(parameter):
    return [name for name in (*parameter.opts, *parameter.secondary_opts) if name.startswith("-")]


def read_option_rows():
    """Return the text of the option tables, by (subcommand, option)."""
    return {
        (subcommand, option): " ".join(row)
        for row in extract_table_rows(REFERENCE, "option")
        for subcommand in (CLI.commands if row[1] == "all" else row[1].split(", "))
        for option in re.findall(r"`(-[\w-]+)", row[0])
    }


def test_reference_lists_all_subcommands():
    assert {row[0].strip("`") for row in extract_table_rows(REFERENCE, "command")} == set(
        CLI.commands
    )


def test_reference_lists_options_of_each_subcommand():
    expected = {
        (subcommand, name)
        for subcommand, command in CLI.commands.items()
        for parameter in command.params
        for name in list_option_names(parameter)
    }
    assert set(read_option_rows()) == expected
    for parameter in CLI.params:
        assert f"groundsight {parameter.opts[0]}" in extract_code_spans(REFERENCE)


def test_reference_lists_choices_and_defaults():
    rows = read_option_rows()
    for subcommand, command in CLI.commands.items():
        for parameter in filter(list_option_names, command.params):
            row = rows[subcommand, parameter.opts[0]]
            for choice in parameter.type_descriptor.choices or ():
                assert f"`{choice}`" in row
            default = parameter.default
            if default is not None and not isinstance(default, bool):
                default_text = f"{default:g}" if isinstance(default, float) else str(default)
                assert re.search(rf"(?<![\w.]){re.escape(default_text)}(?!\.?\w)", row), (
                    default_text
                )


def test_reference_lists_online_sources():
    row = read_option_rows()["map", "--pictures"]
    assert set(re.findall(r"`(\w+)(?::FILE)?`", row)) == set(ONLINE_SOURCES)


def format_signature(name):
    """Return the signature of a public name without annotations and defaults."""
    public_object = getattr(gs, name)
    if inspect.isclass(public_object) and issubclass(public_object, Exception):
        return name
    parameters = [
        inspect.Parameter(parameter.name, parameter.kind)
        for parameter in inspect.signature(public_object).parameters.values()
    ]
    return f"{name}{inspect.Signature(parameters)}"


def test_reference_lists_public_names_with_parameters():
    rows = [
        row
        for kind in ("function", "class", "error")
        for row in extract_table_rows(REFERENCE, kind)
    ]
    assert {row[0].strip("`") for row in rows} == set(map(format_signature, gs.__all__))


def test_reference_lists_environment_variables():
    source = "".join(file.read_text("utf-8") for file in (REPOSITORY_ROOT / "src").rglob("*.py"))
    expected = set(re.findall(r'"(GROUNDSIGHT_[A-Z_]+)"', source))
    expected |= {f"GROUNDSIGHT_{name.upper()}_URL" for name in ONLINE_SOURCES}
    documented = " ".join(row[0] for row in extract_table_rows(REFERENCE, "variable"))
    assert set(re.findall(r"GROUNDSIGHT_\w+", documented)) == expected
