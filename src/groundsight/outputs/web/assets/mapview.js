// The map view: rendering, selection by pointer or keyboard, and the selected object's cameras.

const METRES_PER_DEGREE = 111320;

class MapView {
  markers = [];

  constructor(about, filter, backend, onPick) {
    Object.assign(this, { about, filter, backend });
    const credit = about.fromOsm
      ? outLink("https://www.openstreetmap.org/copyright", about.attribution)
      : el("span", {}, about.attribution);
    const fitOptions = { padding: onPhone.matches ? 40 : 70, maxZoom: 17.5, duration: 0 };
    const map = (this.map = new maplibregl.Map({
      container: "map",
      style: mapStyle(about, filter, backend),
      bounds: about.bounds,
      fitBoundsOptions: fitOptions,
      maxZoom: 20,
      dragRotate: false,
      touchPitch: false,
      fadeDuration: 0,
      attributionControl: { compact: false, customAttribution: credit.outerHTML },
      transformRequest: backend.transformRequest,
    }));
    map.touchZoomRotate.disableRotation();
    map.keyboard.disableRotation();
    map.addControl(new maplibregl.NavigationControl({ showCompass: false }), "top-left");
    map.addControl(homeControl(() => map.fitBounds(about.bounds, fitOptions)), "top-left");
    map.addControl(new maplibregl.ScaleControl());
    map.on("styleimagemissing", ({ id }) => {
      if (/^(hatching$|cross$|name:)/.test(id)) map.addImage(id, drawImage(id), { pixelRatio: 2 });
    });
    map.on("error", () => toast("A part of the map could not be loaded."));
    this.styleLoaded = new Promise((resolve) => map.once("style.load", resolve));

    map.on("click", ({ point }) => onPick(this.findObjectAt(point, 10)?.id));
    map.on("mousemove", ({ point }) => this.updateTooltip(point));
    map.on("mouseout", () => this.updateTooltip());
    map.on("movestart", () => this.updateTooltip());
    const canvas = map.getCanvas();
    canvas.setAttribute("aria-label", "Map. Arrows move it; Enter opens the object in the middle.");
    canvas.addEventListener("keydown", ({ key }) => {
      const centre = { x: canvas.clientWidth / 2, y: canvas.clientHeight / 2 };
      if (key === "Enter") onPick(this.findObjectAt(centre, 60)?.id);
    });
  }

  // Return the topmost object at the point, or else one within `tolerancePx`.
  // Unseen sites, and all unseen objects at low zoom, have the lowest priority.
  findObjectAt({ x, y }, tolerancePx) {
    if (!this.filter || !this.map.getLayer("dots")) return undefined;
    let fallback;
    for (const radiusPx of [0.5, tolerancePx / 3, tolerancePx]) {
      const box = [[x - radiusPx, y - radiusPx], [x + radiusPx, y + radiusPx]];
      const found = this.map.queryRenderedFeatures(box, { layers: ["dots", "buildings", "sites"] });
      for (const hit of found.filter(({ properties }) => this.filter.passes(properties))) {
        const isLowPriority = hit.properties.site || this.map.getZoom() < DOTS_BELOW_ZOOM;
        if (hit.properties.seen || !isLowPriority) return hit;
        fallback ??= hit;
      }
    }
    return fallback;
  }

  // Show the use under the pointer as a tooltip, so that users need not distinguish colours.
  updateTooltip(point) {
    const attributes = point && !this.map.isMoving() && this.findObjectAt(point, 3)?.properties;
    const tip = byId("tip");
    this.map.getCanvas().style.cursor = attributes ? "pointer" : "";
    tip.hidden = !attributes || attributes.status === NO_USE || onPhone.matches;
    if (tip.hidden) return;
    tip.textContent = useName(this.about, attributes);
    tip.style.translate = `${point.x + 14}px ${point.y + 14}px`;
  }

  async redraw(filter) {
    this.filter = filter;
    await this.styleLoaded;
    const { under, over } = objectLayers(this.about, filter, this.backend.from);
    for (const { id, filter: passes, paint } of [...under, ...over]) {
      this.map.setFilter(id, passes);
      for (const [name, value] of Object.entries(paint)) this.map.setPaintProperty(id, name, value);
    }
  }

  // Highlight `shape`, draw the cameras of `views`, and return their combined bounds.
  async spotlight(shape, views = []) {
    await this.styleLoaded;
    const features = shape ? [feature(shape, { part: "object" }), ...views.flatMap(sightLine)] : [];
    this.map.getSource("sight").setData(collection(features));
    this.markers.forEach((marker) => marker.remove());
    this.markers = cameraSpots(views).map(({ lon, lat, numbers }) => {
      const element = el("span", { class: "camera" }, views.length > 1 ? numbers.join(",") : "•");
      const marker = new maplibregl.Marker({ element }).setLngLat([lon, lat]).addTo(this.map);
      element.setAttribute("aria-label", `Camera ${numbers.join(", ")}`);
      return marker;
    });
    const cameras = views.filter((view) => !view.withheld);
    const ordinates = [shape?.coordinates ?? [], cameras.map(({ lon, lat }) => [lon, lat])].flat(5);
    const bounds = new maplibregl.LngLatBounds();
    for (let index = 0; index < ordinates.length; index += 2) {
      const turns = Math.round((ordinates[0] - ordinates[index]) / 360);
      bounds.extend([ordinates[index] + 360 * turns, ordinates[index + 1]]);
    }
    return bounds;
  }

  // Fit `bounds` into the map area that the card does not cover, unless they are already visible.
  reveal(bounds, { always = false, animate = true } = {}) {
    this.map.resize();
    const [stage, card] = ["stage", "card"].map((id) => byId(id).getBoundingClientRect());
    const padding = { top: 30, left: 60, right: 30, bottom: 30 };
    padding[onPhone.matches ? "bottom" : "right"] += onPhone.matches ? card.height : card.width;
    const [low, high] = [bounds.getNorthWest(), bounds.getSouthEast()].map((corner) =>
      this.map.project(corner),
    );
    const inView =
      low.x > 0 && low.y > 0 &&
      high.x < stage.width - padding.right && high.y < stage.height - padding.bottom;
    const isZoomedIn = this.map.getZoom() >= 16;
    if (inView && isZoomedIn && !always) return;
    const maxZoom = isZoomedIn && !always ? this.map.getZoom() : 18;
    const isAnimated = animate && isZoomedIn && this.map.getBounds().contains(bounds.getCenter());
    this.map.fitBounds(bounds, { padding, maxZoom, linear: true, duration: isAnimated ? 400 : 0 });
  }

  // Show or hide the basemap. No network request is made until it is first shown.
  async showBasemap(shown, styleUrl) {
    await this.styleLoaded;
    if (shown) {
      this.basemapLoading ??= this.addBasemap(styleUrl);
      await this.basemapLoading.catch((error) => {
        this.basemapLoading = null;
        throw error;
      });
    }
    const online = byId("basemap").checked;
    for (const id of this.map.getLayersOrder()) {
      const isVisible = id.startsWith("basemap-") ? online : !(online && BACKDROP.includes(id));
      this.map.setLayoutProperty(id, "visibility", isVisible ? "visible" : "none");
    }
  }

  async addBasemap(styleUrl) {
    const style = await (await fetch(styleUrl)).json();
    if (style.glyphs) this.map.setGlyphs(style.glyphs);
    if (style.sprite) this.map.setSprite(style.sprite);
    for (const [id, source] of Object.entries(style.sources)) this.map.addSource(id, source);
    for (const layer of style.layers) {
      this.map.addLayer({ ...layer, id: `basemap-${layer.id}` }, "paper");
    }
  }
}

// Merge cameras within 2 m into one marker, since overlapping markers would hide each other.
function cameraSpots(views) {
  const groups = [];
  const isNear = (a, b) => maplibregl.LngLat.convert(a).distanceTo(maplibregl.LngLat.convert(b)) < 2;
  views.forEach(({ lon, lat, withheld }, index) => {
    if (withheld) return;
    const group = groups.find((other) => isNear(other, { lon, lat }));
    if (group) group.numbers.push(index + 1);
    else groups.push({ lon, lat, numbers: [index + 1] });
  });
  return groups;
}

function homeControl(onclick) {
  const label = "Show the whole map";
  const button = el("button", { class: "home", title: label, "aria-label": label, onclick });
  return { onAdd: () => el("div", { class: "maplibregl-ctrl maplibregl-ctrl-group" }, button) };
}

function sightLine({ lon, lat, bearing, spread, distance }) {
  if (bearing === undefined) return []; // taken inside the object, or withheld
  const getEndpoint = (degrees) => {
    const [angle, length] = [(degrees * Math.PI) / 180, distance / METRES_PER_DEGREE];
    const east = (length * Math.sin(angle)) / Math.cos((lat * Math.PI) / 180);
    return [lon + east, lat + length * Math.cos(angle)];
  };
  const arc = [-0.5, -0.25, 0, 0.25, 0.5].map((fraction) => getEndpoint(bearing + fraction * spread));
  return [
    feature({ type: "Polygon", coordinates: [[[lon, lat], ...arc, [lon, lat]]] }, { part: "fan" }),
    feature({ type: "LineString", coordinates: [[lon, lat], getEndpoint(bearing)] }, { part: "ray" }),
  ];
}
