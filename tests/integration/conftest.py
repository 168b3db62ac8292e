import os
import time

import httpx2
import pytest
import tenacity


@pytest.fixture(scope="session")
def panoramax():
    """Yield an HTTP client for the local Panoramax server that run.sh started."""
    url = os.environ.get("GROUNDSIGHT_TEST_PANORAMAX_URL")
    if not url:
        pytest.skip("needs a real Panoramax server, which `make test-services` starts")
    with httpx2.Client(base_url=url, timeout=60) as client:
        for attempt in tenacity.Retrying(
            stop=tenacity.stop_after_delay(90), wait=tenacity.wait_fixed(0.5), reraise=True
        ):
            with attempt:
                client.get("/configuration").raise_for_status()
        yield client


@pytest.fixture(scope="session")
def upload_pictures(panoramax):
    """Return a function that uploads JPEG files and returns their names by picture id."""

    def post_json(path, **content):
        return panoramax.post(path, **content).raise_for_status().json()

    def upload_files(files):
        metadata = {"title": "test", "estimated_nb_files": len(files), "no_deduplication": True}
        upload_set = f"/upload_sets/{post_json('/upload_sets', json=metadata)['id']}"
        names = {
            post_json(f"{upload_set}/files", files={"file": (file.name, file.read_bytes())})[
                "picture_id"
            ]: file.name
            for file in files
        }
        for _ in range(360):  # the upload set completes after its last file
            if panoramax.get(upload_set).json()["ready"]:
                return names
            time.sleep(0.5)
        pytest.fail(f"Panoramax did not process the pictures: {panoramax.get(upload_set).text}")

    return upload_files
