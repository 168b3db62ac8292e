from pictures.conftest import write_photo  # noqa: F401
