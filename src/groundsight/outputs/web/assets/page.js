// The backend of map.html. All data is embedded in the page, except private pictures.

const readJsonBlock = (name) => JSON.parse(byId(`${name}-json`).textContent);
// Cards and crops follow this script in the document, so that they do not delay the map.
const documentLoaded = new Promise((resolve) => addEventListener("DOMContentLoaded", resolve));

function decompressJsonBlock(id) {
  const bytes = Uint8Array.from(atob(byId(id).textContent), (character) => character.charCodeAt(0));
  return new Response(new Blob([bytes]).stream().pipeThrough(new DecompressionStream("gzip"))).json();
}

const ownViews = new Map(); // by object id
const sideScripts = new Map(); // by URL; a missing file is requested only once

// Register private views. The scripts in the own-pictures side directory call this function.
function addOwnViews(entries) {
  for (const [objectId, views] of entries) ownViews.set(objectId, views);
}

// Resolve even if the file is missing: the page may have been copied without its side directory.
function loadSideScript(src) {
  if (!sideScripts.has(src)) {
    const settled = new Promise((resolve) =>
      document.head.append(el("script", { src, onload: resolve, onerror: resolve })),
    );
    sideScripts.set(src, settled);
  }
  return sideScripts.get(src);
}

function createPageBackend(about) {
  const { object_id: ids, name: names, ...attributes } = about.objects;
  const getRow = (columns, row) => {
    const values = {};
    for (const name in columns) values[name] = columns[name][row];
    return values;
  };
  const properties = ids.map((_, row) => getRow(attributes, row));
  const dots = readJsonBlock("anchors")
    .map((coordinates, row) => feature({ type: "Point", coordinates }, properties[row], row))
    .filter((dot) => dot.properties.status !== NO_USE);
  const roads = readJsonBlock("roads").map((line, row) => feature(line, getRow(about.roads, row)));
  const buildSource = (features) => ({ type: "geojson", data: collection(features), buffer: 16 });
  let geometries, searchKeys;
  const getShapes = () => (geometries ??= readJsonBlock("shapes"));
  const getOwnFileUrl = (name) => `${encodeURIComponent(about.ownDirectory)}/${name}`;
  const withheldNote = about.ownDirectory
    ? `Private picture. Shown only with the directory ${about.ownDirectory} beside this page.`
    : "Private picture, not included in this page.";

  return {
    sources: { shapes: buildSource([]), dots: buildSource(dots), roads: buildSource(roads) },
    allShapes: () => collection(getShapes().map((shape, row) => feature(shape, properties[row], row))),
    from: (name) => ({ source: name }),
    noCrop: about.cropFolder
      ? `Not found. Keep the directory ${about.cropFolder} beside this page.`
      : "The picture could not be read.",

    async card(row) {
      await documentLoaded;
      const blockIndex = Math.floor(row / about.cardsABlock);
      const card = (await decompressJsonBlock(`cards-${blockIndex}`))[row % about.cardsABlock];
      if (about.ownDirectory && card.views.some((view) => view.withheld)) {
        await loadSideScript(getOwnFileUrl(`views-${blockIndex}.js`));
      }
      return { ...card, views: ownViews.get(card.id) ?? card.views, shape: getShapes()[row] };
    },

    async crop({ key, shareable, withheld, private: isPrivate }) {
      if (withheld) throw new Error(withheldNote);
      if (!shareable) throw new Error("Not included, as its licence is not open.");
      if (isPrivate && about.ownDirectory) return getOwnFileUrl(`${key}.webp`);
      const embedded = byId(`crop-${key}`);
      if (embedded) return `data:image/webp;base64,${embedded.textContent}`;
      if (!about.cropFolder) throw new Error(this.noCrop);
      return `${encodeURIComponent(about.cropFolder)}/${key}.webp`;
    },

    async search(text) {
      searchKeys ??= ids.map((id, row) => folded(`${names[row] ?? ""}\n${id}`));
      const query = folded(text);
      return [...ids.keys()]
        .filter((row) => searchKeys[row].includes(query))
        .sort((a, b) => searchKeys[a].length - searchKeys[b].length)
        .slice(0, 8)
        .map((row) => ({ row, id: ids[row], name: names[row], ...properties[row] }));
    },
  };
}

{
  const about = readJsonBlock("data");
  Object.assign(byId("left-out"), {
    hidden: !about.leftOut,
    textContent:
      `This page draws ${number(about.objects.object_id.length)} objects: complete areas, ` +
      `and a sample elsewhere. The other ${number(about.leftOut)} are counted but not drawn. ` +
      "The GeoPackage and the review app have them all.",
  });
  const backend = createPageBackend(about);
  window.groundsight = new App(about, backend);
  // At a zoom that shows dots, defer the slow tiling of footprints until the map is usable.
  const { map } = groundsight.view;
  const eventName = map.getZoom() < DOTS_BELOW_ZOOM ? "load" : "style.load";
  map.once(eventName, () => map.getSource("shapes").setData(backend.allShapes()));
}
