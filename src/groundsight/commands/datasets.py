"""Reading the labelled data of `train` and `evaluate` from a table or a workspace."""

from collections.abc import Collection, Sequence
from dataclasses import replace
from pathlib import Path

from groundsight._typing import AnyPath
from groundsight.commands.update import update_workspace
from groundsight.errors import InputError, WorkspaceError
from groundsight.evidence.street.extractor import load_view_embeddings
from groundsight.models.encoder import Encoder, open_encoder
from groundsight.models.vector_store import open_vector_store
from groundsight.options import EncoderOptions
from groundsight.pictures.services import Downloader, local_paths
from groundsight.pipeline.tables import read_classes, read_pictures
from groundsight.schemas import normalize_objects
from groundsight.taxonomy import ClassesInput, ClassSet, load_classes
from groundsight.training import workspace_dataset
from groundsight.training.dataset import Dataset
from groundsight.training.options import is_encoder_method
from groundsight.training.table_dataset import read_labelled_table
from groundsight.workspace import Workspace, layout, open_workspace
from groundsight.workspace.votes import read_confirmed_uses


def read_dataset(
    data: AnyPath,
    classes: ClassesInput | None,
    methods: Sequence[str],
    encoding: EncoderOptions,
    extra_ids: Collection[str] = (),
) -> Dataset:
    """Return the labelled objects of the table or workspace `data`, prepared for `methods`.

    A workspace's objects in `extra_ids` are included even if they have no label.
    """
    encoding.check_extras()
    path = Path(data).expanduser()
    class_set = None if classes is None else load_classes(classes)
    if not path.exists():
        raise InputError(f"There is no {path}: give a workspace, or a table with path and label.")
    if not path.is_dir():
        encoder = open_encoder(encoding) if any(map(is_encoder_method, methods)) else None
        return read_labelled_table(path, class_set, encoder)
    with open_workspace(path) as workspace, Downloader(workspace.root) as downloader:
        workspace.require_stage("objects")
        if "pictures" not in workspace.records:
            raise WorkspaceError(
                f"{workspace.root} has no pictures, which training and evaluation need: run "
                "`groundsight pictures` on it first."
            )
        class_set, encoder = _check_classes(workspace, class_set), open_encoder(encoding)
        changes = {"encoding": encoding.resolve_paths()}
        update_workspace(workspace, ["encode_views", "picture_table"], changes)
        dataset = _read_workspace_dataset(workspace, class_set, encoder, extra_ids)
        workspace.roll_back()  # learning from a finished map must not leave it out of date
        if all(map(is_encoder_method, methods)):
            return dataset
        fetch_pictures = downloader.fetch_pictures
        views = workspace_dataset.select_croppable_views(dataset.views, encoder, fetch_pictures)
    ids = dataset.objects.index
    return replace(dataset, views=views).select_objects(ids[ids.isin(views["object_id"])])


def _check_classes(workspace: Workspace, classes: ClassSet | None) -> ClassSet:
    stored = read_classes(workspace)
    classes = classes or stored
    if missing_names := [name for name in stored.names if name not in classes.names]:
        raise InputError(
            f"{workspace.root} is labelled with other classes, such as '{missing_names[0]}': "
            "relabel it with `groundsight classify --classes`."
        )
    return classes


def _read_workspace_dataset(
    workspace: Workspace, classes: ClassSet, encoder: Encoder, extra_ids: Collection[str]
) -> Dataset:
    objects = workspace_dataset.apply_confirmed_labels(
        normalize_objects(workspace.read_table(layout.OBJECTS)), read_confirmed_uses(workspace.root)
    )
    with open_vector_store(workspace.get_path(layout.EMBEDDINGS)) as store:
        embeddings = load_view_embeddings(workspace.read_table(layout.EVIDENCE), store, encoder)
    sources = read_pictures(workspace, ["picture_id", "source"]).set_index("picture_id")["source"]
    views = embeddings.views.join(sources, on="picture_id")
    views["path"] = local_paths(workspace.root, views)
    attributes = workspace_dataset.extract_object_attributes(objects, classes)
    seen = workspace_dataset.build_map_dataset(
        attributes, replace(embeddings, views=views), classes
    )
    ids = seen.objects.index[seen.objects["label"].notna() | seen.objects.index.isin(extra_ids)]
    candidates = workspace.read_table(layout.CANDIDATE_VIEWS).join(sources, on="picture_id")
    views = workspace_dataset.select_candidate_views(ids, candidates, encoder)
    return replace(seen.select_objects(ids), views=views)
