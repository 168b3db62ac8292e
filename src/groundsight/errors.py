"""The exception hierarchy of groundsight."""


class GroundsightError(Exception):
    """Base class of all groundsight errors. The message is one line, with cause and remedy."""


class InputError(GroundsightError, ValueError):
    """A file, table or option is invalid."""


class WorkspaceError(GroundsightError):
    """A workspace is missing, locked or corrupt, or lacks the output of a required stage."""


class ModelError(GroundsightError):
    """A model cannot be found, downloaded or loaded."""


class ClusterError(GroundsightError):
    """A Ray cluster is unreachable, or its nodes are inconsistent or have failed."""


class PictureError(GroundsightError):
    """A picture cannot be used. A run skips it and continues.

    Attributes:
        path: The picture's file.
        reason: The skip reason under which it is counted, such as "file_missing".
    """

    def __init__(self, path: object, reason: str) -> None:
        super().__init__(path, reason)
        self.path = path
        self.reason = reason

    def __str__(self) -> str:
        return f"{self.path}: {self.reason}"
