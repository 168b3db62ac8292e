"""Reading user-supplied tables: CSV, Excel and Parquet. docs/pictures.md lists the formats."""

from groundsight.io.tabular.paths import resolve_table_paths
from groundsight.io.tabular.validation import read_user_table

__all__ = ["read_user_table", "resolve_table_paths"]
