"""Subprocess targets that run a stage and kill their own process while it works."""

import itertools
import multiprocessing
import os
import signal
import sys
import threading

import groundsight as gs
from groundsight.commands.review import open_review_session

_KILL_SIGNAL = getattr(signal, "SIGKILL", signal.SIGTERM)  # on Windows, any signal kills at once
_FILE_AUDIT_EVENTS = {
    "open",
    "os.rename",
    "os.link",
    "os.mkdir",
    "shutil.rmtree",
    "sqlite3.connect",
}
_NO_DETECTOR = gs.FilterOptions(min_similarity=0, skip=("detector",))

STAGE_FUNCTIONS = {
    "objects": lambda project: gs.run_objects(project.workspace_directory, project.osm_path),
    "pictures": lambda project: gs.run_pictures(
        project.workspace_directory, project.photo_directory
    ),
    "filter": lambda project: gs.run_filter(
        project.workspace_directory, _NO_DETECTOR, project.encoder_options
    ),
    "link": lambda project: gs.run_link(project.workspace_directory),
    "classify": lambda project: project.run_classify(),
    "train": lambda project: project.run_train(),
    "evaluate": lambda project: project.run_evaluate(),
    "export": lambda project: project.export_uses(),
}


def get_process_context():
    """Return a multiprocessing context. A fork server preloads the slow imports seen so far."""
    if "forkserver" not in multiprocessing.get_all_start_methods():
        return multiprocessing.get_context("spawn")
    context = multiprocessing.get_context("forkserver")
    included = ("groundsight.", "matplotlib.", "scipy.", "numba.", "pyarrow.", "onnxruntime")
    # Importing these would run the CLI or load torch.
    excluded = ("groundsight.__main__", "groundsight.baselines.")
    modules = [
        name for name in sys.modules if name.startswith(included) and not name.startswith(excluded)
    ]
    context.set_forkserver_preload([*modules, "groundsight.commands.evaluate", "pytest"])
    return context


def _kill_self_after(delay_s):
    if not delay_s:
        os.kill(os.getpid(), _KILL_SIGNAL)
    timer = threading.Timer(delay_s, _kill_self_after, [0])
    timer.daemon = True  # do not kill a process that has finished its work
    timer.start()


def run_stage(stage, project, event_count, kill_at_event=None, delay_s=0):
    """Run `stage`, and count its accesses to the project's files in the shared `event_count`.

    The process is killed `delay_s` seconds after access number `kill_at_event`.
    """

    def count_file_event(event, arguments):
        if event in _FILE_AUDIT_EVENTS and str(arguments[0]).startswith(str(project.root)):
            event_count.value += 1
            if event_count.value == kill_at_event:
                _kill_self_after(delay_s)

    sys.addaudithook(count_file_event)
    STAGE_FUNCTIONS[stage](project)


def vote_until_killed(project, delay_s):
    """Cast three votes, then vote and undo in a loop until the kill `delay_s` seconds later.

    Undoing keeps the queue from running out of questions.
    """
    with open_review_session(project.workspace_directory, gs.ReviewOptions(votes=2)) as session:
        for index in itertools.count():
            voter = f"{os.getpid()} {min(index, 3)}"
            item = session.queue.reserve_next_questions(voter)["questions"][0]["item"]
            session.queue.record_vote(voter, item, "unsure", None)
            if index >= 3:
                session.queue.undo_vote(voter, item)
            elif index == 2:
                _kill_self_after(delay_s)
