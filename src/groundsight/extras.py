"""Checks for optional dependencies, made without importing them."""

from importlib.util import find_spec

from groundsight.errors import InputError

_MODULES_BY_EXTRA = {"torch": ("torch", "transformers", "timm"), "ray": ("ray",)}


def has_extra(extra: str) -> bool:
    """Return whether every module of the package extra `extra` is installed."""
    return all(map(find_spec, _MODULES_BY_EXTRA[extra]))


def format_install_hint(extra: str) -> str:
    """Return the imperative clause that names the install command of `extra`."""
    return (
        f'run `pip install "groundsight[{extra}]"` in this environment, '
        f'or `uv tool install ".[{extra}]"` in a clone'
    )


def require_extra(extra: str, feature: str, alternative: str | None = None) -> None:
    """Raise InputError unless `extra` is installed.

    `feature` is the subject of the message, and `alternative` a remedy that needs no install.
    """
    if not has_extra(extra):
        remedies = filter(None, [format_install_hint(extra), alternative])
        raise InputError(f"{feature} needs the extra '{extra}': {'; or '.join(remedies)}.")
