"""A Playwright driver for one browser tab, with external requests blocked."""

import io
import re

from PIL import Image
from support.synthetic_workspace import STREET_OBJECTS, compute_grid_coordinates

TIMEOUT_MS = 60_000
DESKTOP_SCREEN = {"viewport": {"width": 1100, "height": 700}}
PHONE_SCREEN = {"viewport": {"width": 360, "height": 680}, "is_mobile": True, "has_touch": True}
_EXTERNAL_URL_PATTERN = re.compile(r"^https?://(?!127\.0\.0\.1:)")


class PageDriver:
    """A tab at `url` in a new browser context. `errors` collects errors and blocked requests.

    With `ready`, the constructor waits until the map has loaded.
    """

    def __init__(self, browser, url, screen=DESKTOP_SCREEN, *, ready=True):
        self.errors = []
        self.page = page = browser.new_context(**screen).new_page()
        page.set_default_timeout(TIMEOUT_MS)
        page.on(
            "console", lambda message: message.type == "error" and self.errors.append(message.text)
        )
        page.on("pageerror", lambda error: self.errors.append(str(error)))
        page.on("dialog", lambda dialog: (self.errors.append("dialog"), dialog.dismiss()))
        page.route(
            _EXTERNAL_URL_PATTERN,
            lambda route: (self.errors.append(route.request.url), route.abort()),
        )
        page.goto(url)
        if ready:
            page.wait_for_selector("body[data-ready]")

    def wait_until_idle(self):
        """Wait until the map has loaded and rendered all of its tiles."""
        self.page.evaluate("""async () => {
            const { map } = groundsight.view;
            do {
                map.triggerRepaint();
                await map.once("idle");
            } while (!map.loaded());
        }""")

    def get_screen_position(self, object_id):
        """Return the screen coordinates, in pixels, of an object in `STREET_OBJECTS`."""
        self.wait_until_idle()
        index = int(object_id.removeprefix("way/")) - 1
        lon_lat = compute_grid_coordinates(len(STREET_OBJECTS))[index].tolist()
        point = self.page.evaluate("lonLat => groundsight.view.map.project(lonLat)", lon_lat)
        box = self.page.locator("#map").bounding_box()
        return box["x"] + point["x"], box["y"] + point["y"]

    def click_object(self, object_id):
        """Click the centre of an object in `STREET_OBJECTS`."""
        self.page.mouse.click(*self.get_screen_position(object_id))

    def sample_colours(self, *object_ids):
        """Return, per object, the set of hex colours rendered left of its centre marker."""
        positions = [self.get_screen_position(object_id) for object_id in object_ids]
        screenshot = Image.open(io.BytesIO(self.page.screenshot())).convert("RGB")
        patches = (screenshot.crop((x - 18, y - 6, x - 8, y + 6)) for x, y in positions)
        return [{"#" + bytes(rgb).hex() for _, rgb in patch.getcolors()} for patch in patches]

    def is_within_viewport(self, selector):
        """Return whether `selector` matches any elements and all of them are fully on screen."""
        size = self.page.viewport_size
        boxes = [element.bounding_box() for element in self.page.locator(selector).all()]
        return bool(boxes) and all(
            0 <= box[start] <= size[extent] - box[extent] + 1
            for box in boxes
            for start, extent in (("x", "width"), ("y", "height"))
        )
