// MapLibre layers and filters. The codes match DisplayStatus and LabelAgreement in symbology.py.

const [NO_USE, ESTIMATED, UNCERTAIN, MAPPED, LABELLED, CONFIRMED] = [0, 1, 2, 3, 4, 5];
const [AGREES, DISAGREES, UNLABELLED] = [1, 2, 3];
const [INK, PAPER, CLEAR] = ["#26282b", "#fbfaf7", "rgba(0,0,0,0)"];
const DOTS_BELOW_ZOOM = 14.5;
const CROWD = 2000;
const BACKDROP = ["paper", "roads", "rails", "road-names"];

class Filter {
  hiddenUses = new Set();
  hiddenStatuses = new Set();
  hiddenChecks = new Set();
  minPercent = 0;
  onlyChecks = false;

  get checks() {
    return [DISAGREES, UNLABELLED].filter((check) => !this.hiddenChecks.has(check));
  }

  // Return whether an object passes the filter, ignoring the criterion named by `except`.
  // The legend counts with this method. `expression` is its equivalent for the map.
  passes({ use, status, percent, check }, except) {
    if (except !== "status" && this.hiddenStatuses.has(status)) return false;
    if (status === NO_USE) return true;
    return (
      percent >= this.minPercent &&
      (except === "use" || !this.hiddenUses.has(use)) &&
      (except === "check" || !this.onlyChecks || this.checks.includes(check))
    );
  }

  get expression() {
    const isOneOf = (attribute, values) => ["in", ["get", attribute], ["literal", [...values]]];
    const usePasses = [
      "all",
      [">=", ["get", "percent"], this.minPercent],
      ["!", isOneOf("use", this.hiddenUses)],
      !this.onlyChecks || isOneOf("check", this.checks),
    ];
    const noUse = ["==", ["get", "status"], NO_USE];
    return ["all", ["!", isOneOf("status", this.hiddenStatuses)], ["any", noUse, usePasses]];
  }
}

const is = (attribute, value) => ["==", ["get", attribute], value];
const byZoom = (...stops) => ["interpolate", ["exponential", 2], ["zoom"], ...stops];

// Return the object layers. A null `filter` hides all uses, so that they do not bias voters.
function objectLayers(about, filter, from) {
  const passes = filter ? filter.expression : false;
  const noUse = filter ? ["all", is("status", NO_USE), passes] : true;
  const withStatus = (status) => ["all", is("status", status), passes];
  const byUse = (key) => ["match", ["get", "use"], ...about.classes.flatMap((useClass, use) => [use, useClass[key]]), CLEAR];
  const estimated = is("status", ESTIMATED);
  const colour = ["case", estimated, byUse("tint"), byUse("colour")];
  const outlineColour = byUse("tintOutline");
  const buildFillLayers = (site, opacity) => [
    {
      id: site ? "sites" : "buildings",
      type: "fill",
      ...from("shapes"),
      filter: is("site", site),
      paint: {
        "fill-color": ["case", noUse, about.unseen.fill, passes, colour, CLEAR],
        "fill-outline-color": ["case", noUse, about.unseen.outline, passes, outlineColour, "#d4d2cc"],
        "fill-opacity": opacity,
      },
    },
    {
      id: `hatching-${site}`,
      type: "fill",
      ...from("shapes"),
      filter: ["all", is("site", site), withStatus(UNCERTAIN)],
      paint: { "fill-pattern": "hatching" },
    },
  ];
  const buildOutlineLayer = (id, status, paint) => ({
    id,
    type: "line",
    ...from("shapes"),
    minzoom: DOTS_BELOW_ZOOM,
    filter: ["all", withStatus(status), ["any", is("site", 0), is("seen", 1)]],
    paint: { "line-color": INK, ...paint },
  });
  const isDense = about.seen > CROWD;
  const strokeWidth = isDense ? 0 : 0.7; // dense outlines would turn the map black
  const hollow = is("status", UNCERTAIN);
  const unseen = is("seen", 0); // drawn as small dots, so that seen objects stand out
  const radius = (seenPx, unseenPx) => ["case", unseen, unseenPx, hollow, seenPx - 1.4, seenPx];
  return {
    under: buildFillLayers(1, ["case", noUse, 0.3, unseen, 0.18, 0.9]),
    over: [
      ...buildFillLayers(0, 1),
      buildOutlineLayer("uncertain", UNCERTAIN, { "line-width": 1.2, "line-dasharray": [2, 2] }),
      buildOutlineLayer("labelled", LABELLED, { "line-width": byZoom(14.5, 0.4, 17, 1.5) }),
      buildOutlineLayer("confirmed", CONFIRMED, { "line-width": byZoom(14, 1.8, 18, 3.5) }),
      {
        id: "disputes",
        type: "symbol",
        ...from("shapes"),
        minzoom: DOTS_BELOW_ZOOM,
        filter: ["all", withStatus(LABELLED), is("check", DISAGREES)],
        layout: { "icon-image": "cross", "icon-allow-overlap": true },
        paint: {},
      },
      {
        id: "dots",
        type: "circle",
        ...from("dots"),
        maxzoom: DOTS_BELOW_ZOOM,
        filter: ["all", passes, ["any", is("site", 0), is("seen", 1)]],
        layout: { "circle-sort-key": ["case", unseen, 0, ["get", "status"]] },
        paint: {
          "circle-radius": byZoom(10, radius(isDense ? 2.4 : 4.5, 1.1), 14, radius(isDense ? 3.5 : 4.5, 1.7)),
          "circle-color": ["case", hollow, "#fff", colour],
          "circle-stroke-color": ["case", hollow, colour, INK],
          "circle-stroke-width": ["case", unseen, 0, ["match", ["get", "status"], [MAPPED, LABELLED], strokeWidth, 1.6]],
        },
      },
    ],
  };
}

function mapStyle(about, filter, { sources, from }) {
  const { under, over } = objectLayers(about, filter, from);
  const width = ["get", "width"];
  const pixelsPerMetre = 2 ** 20 / 78271 / Math.cos((about.bounds[1] * Math.PI) / 180);
  const roadWidth = byZoom(10, ["/", width, 9], 15, ["/", width, 1.8], 20, ["*", width, pixelsPerMetre]);
  const roadColour = byZoom(12, "#cdc4b0", 15, "#e9e3d6");
  const buildLineLayer = (id, source, filter, paint) => {
    const layout = { "line-cap": "round", "line-join": "round" };
    return { id, type: "line", ...source, filter, layout, paint };
  };
  const sightSource = { source: "sight" };
  return {
    version: 8,
    sources: { ...sources, sight: { type: "geojson", data: collection([]) } },
    layers: [
      { id: "paper", type: "background", paint: { "background-color": PAPER } },
      ...under,
      buildLineLayer("roads", from("roads"), is("rail", 0), { "line-color": roadColour, "line-width": roadWidth }),
      buildLineLayer("rails", from("roads"), is("rail", 1), { "line-color": "#cfcdc8", "line-width": 0.8 }),
      ...over,
      {
        id: "road-names",
        type: "symbol",
        ...from("roads"),
        minzoom: 15,
        filter: ["all", is("rail", 0), ["to-boolean", ["get", "name"]]],
        layout: {
          "icon-image": ["concat", "name:", ["get", "name"]],
          "icon-keep-upright": true,
          "icon-rotation-alignment": "map",
          "symbol-placement": "line",
          "symbol-spacing": 420,
        },
      },
      {
        id: "fans",
        type: "fill",
        ...sightSource,
        filter: is("part", "fan"),
        paint: { "fill-color": INK, "fill-opacity": 0.1 },
      },
      buildLineLayer("rays", sightSource, is("part", "ray"), { "line-color": INK, "line-width": 1.4 }),
      buildLineLayer("halo", sightSource, is("part", "object"), { "line-color": "#fff", "line-width": 7 }),
      buildLineLayer("chosen", sightSource, is("part", "object"), { "line-color": "#0b57d0", "line-width": 3 }),
    ],
  };
}

const collection = (features) => ({ type: "FeatureCollection", features });
const feature = (geometry, properties, id) => ({ type: "Feature", geometry, properties, id });

// Render the hatching, the cross or a street name as an image: MapLibre's text layers need a font server.
function drawImage(id) {
  const canvas = el("canvas");
  const context = canvas.getContext("2d", { willReadFrequently: true });
  if (id === "hatching") {
    canvas.width = canvas.height = 16;
    Object.assign(context, { strokeStyle: "#fff", lineWidth: 6 });
    context.stroke(new Path2D("M-8 8L8 -8M-4 20L20 -4M8 24L24 8"));
  } else if (id === "cross") {
    canvas.width = canvas.height = 24;
    for (const [strokeStyle, lineWidth] of [[INK, 8], ["#fff", 4]]) {
      Object.assign(context, { strokeStyle, lineWidth, lineCap: "round" });
      context.stroke(new Path2D("M6 6L18 18M18 6L6 18"));
    }
  } else {
    const [name, font] = [id.slice("name:".length, 60), "22px system-ui, sans-serif"];
    context.font = font;
    [canvas.width, canvas.height] = [Math.ceil(context.measureText(name).width) + 8, 32];
    Object.assign(context, { font, fillStyle: "#62605a", strokeStyle: PAPER, lineWidth: 4 });
    context.lineJoin = "round";
    context.strokeText(name, 4, 23);
    context.fillText(name, 4, 23);
  }
  return context.getImageData(0, 0, canvas.width, canvas.height);
}
