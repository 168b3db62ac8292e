"""A small project in one directory: photos, a map file, a random encoder and a workspace."""

import shutil
from dataclasses import dataclass
from pathlib import Path

import pandas as pd

import groundsight as gs
from groundsight.commands.review import open_review_session
from groundsight.outputs.geopackage import read_geopackage
from groundsight.workspace.votes import Answer, read_all_items

RELEASE_ARCHIVES = {
    version: Path(__file__).with_name(f"release-{version}.zip") for version in ("0.1.0", "0.2.0")
}
STORED_VOTE_COUNT = 7


@dataclass(frozen=True)
class Project:
    """The paths of a sample project under `root`, and the commands that tests run on it."""

    root: Path

    @property
    def workspace_directory(self):
        return self.root / "map"

    @property
    def photo_directory(self):
        return self.root / "photos"

    @property
    def osm_path(self):
        return self.root / "town.osm"

    @property
    def encoder_options(self):
        return gs.EncoderOptions(str(self.root / "encoder"), device="cpu")

    def run_map(self, pictures=None, **options):
        pictures = pictures or self.photo_directory
        return gs.run_map(
            self.workspace_directory,
            self.osm_path,
            pictures,
            encoding=self.encoder_options,
            **options,
        )

    def run_classify(self, classes=None, **options):
        return gs.run_classify(
            self.workspace_directory, classes, gs.ClassifyOptions(**options), self.encoder_options
        )

    def run_train(self):
        return gs.run_train(
            self.workspace_directory, self.root / "trained", encoding=self.encoder_options
        )

    def run_evaluate(self):
        report = self.root / "report"
        return gs.run_evaluate(
            self.workspace_directory, report, "zero-shot", folds=1, encoding=self.encoder_options
        )

    def cast_vote(self, voter):
        """Record an "unsure" vote by `voter` on the next question."""
        with open_review_session(self.workspace_directory, gs.ReviewOptions(votes=2)) as session:
            item = session.queue.reserve_next_questions(voter)["questions"][0]["item"]
            session.queue.record_vote(voter, item, Answer.UNSURE, None)

    def count_votes(self):
        return sum(len(item.votes) for item in read_all_items(self.workspace_directory))

    def export_uses(self):
        """Export the map and return its attributes by object_id. Raise if the export fails."""
        gs.run_export(self.workspace_directory, self.root / "export.gpkg")
        uses = read_geopackage(self.root / "export.gpkg").drop(columns="geometry")
        return uses.sort_values("object_id", ignore_index=True)

    def compute_uses_from_scratch(self, **options):
        """Return the map of the same inputs and votes, in a copy without tables and caches."""
        copy = self.copy_to(self.root.with_name(f"{self.root.name}-clean"))
        for file in copy.workspace_directory.glob("[!.]*"):
            if file.is_file() and not file.name.startswith(("votes", "workspace")):
                file.unlink()
        copy.run_map(**options)
        return copy.export_uses()

    def copy_to(self, destination):
        """Copy the project with new modification times, as a move to another disk does."""
        return Project(shutil.copytree(self.root, destination, copy_function=shutil.copyfile))

    def list_temporary_files(self):
        """Return the temporary files and rollback snapshots that runs have left behind."""
        return [*self.root.rglob(".partial-*"), *self.root.rglob(".before")]


def assert_uses_equal(uses, expected):
    """Assert that two maps are equal, apart from rounding errors in the scores."""
    pd.testing.assert_frame_equal(uses, expected, atol=1e-5)
