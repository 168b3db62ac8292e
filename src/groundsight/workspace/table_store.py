"""Reading and writing a workspace's tables by name."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from groundsight.errors import WorkspaceError
from groundsight.io.atomic_write import write_atomically
from groundsight.io.integrity import translate_corruption_errors
from groundsight.workspace.manifest import StageRecord, Summary

if TYPE_CHECKING:
    import pandas as pd


class TableStore:
    """The tables in the directory `root`, and the `records` of the stages that wrote them."""

    def __init__(self, root: Path, records: Mapping[str, StageRecord]) -> None:
        self.root, self.records = root, records

    def get_path(self, name: str) -> Path:
        """Return the path to read the file `name` from."""
        return self.root / name

    def get_output_path(self, name: str) -> Path:
        """Return the path to write the file `name` to."""
        return self.root / name

    def get_stage_summary(self, stage: str) -> Summary:
        """Return a copy of the summary of the last run of `stage`."""
        self.require_stage(stage)
        return dict(self.records[stage].summary)

    def require_stage(self, stage: str, command: str | None = None) -> None:
        """Raise WorkspaceError if `stage` has never run. `command` runs it; by default its name."""
        if stage not in self.records:
            raise WorkspaceError(
                f"{self.root} lacks a stage: run `groundsight {command or stage}` on it first."
            )

    def read_table(self, name: str, columns: Sequence[str] | None = None) -> pd.DataFrame:
        """Return a whole table: a GeoDataFrame if it has geometry and `columns` is None."""
        import pandas as pd

        with translate_corruption_errors(self.root):
            if columns is not None or "geometry" not in self.read_column_names(name):
                return pd.read_parquet(self.get_path(name), columns=columns)
            import geopandas as gpd

            return gpd.read_parquet(self.get_path(name))

    def read_column_names(self, name: str) -> list[str]:
        """Return the column names of a table without reading its rows."""
        import pyarrow.parquet as pq

        with translate_corruption_errors(self.root):
            return list(pq.read_schema(self.get_path(name)).names)

    def write_table(self, name: str, table: pd.DataFrame) -> None:
        """Replace a table atomically. Its index and `attrs` are not stored."""
        table = table.copy(deep=False)
        table.attrs = {}
        with write_atomically(self.get_output_path(name)) as temporary_path:
            table.to_parquet(temporary_path, index=False)
