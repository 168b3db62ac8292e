// HTTP client for the review server, and the map backend that is built on it.

// Move the token from the URL fragment, if it has one, to localStorage, and return it.
function loadToken() {
  const urlToken = new URLSearchParams(location.hash.slice(1)).get("token");
  if (urlToken) {
    localStorage.setItem("token", urlToken);
    history.replaceState(null, "", location.pathname);
  }
  return localStorage.getItem("token");
}

const token = loadToken();
const authHeaders = token ? { Authorization: `Bearer ${token}` } : {};
addEventListener("hashchange", () => location.reload()); // the user pasted a URL with a new token

// POST `body` as JSON, or GET if there is none. The error for a failed response has its `status`.
async function sendRequest(path, body) {
  const headers = { ...authHeaders, "Content-Type": "application/json" };
  const method = body ? "POST" : "GET";
  const response = await fetch(`api/${path}`, { method, headers, body: JSON.stringify(body) }).catch(() => {
    throw new Error("The server is not responding: restart `groundsight review`.");
  });
  if (response.ok) return response;
  const { detail } = await response.json().catch(() => ({}));
  const message = typeof detail === "string" ? detail : `The server returned HTTP ${response.status}.`;
  throw Object.assign(new Error(message), { status: response.status });
}

const fetchJson = async (path, body) => (await sendRequest(path, body)).json();

// An <img> cannot send the token, so crops are fetched as object URLs and held in an LRU cache.
const MAX_CACHED_CROPS = 60;
const cropUrls = new Map();
function fetchCrop({ key }, large = false) {
  const path = `crops/${key}?large=${large}`;
  const url = cropUrls.get(path) ?? sendRequest(path).then((response) => response.blob()).then(URL.createObjectURL);
  cropUrls.delete(path);
  cropUrls.set(path, url);
  url.catch(() => cropUrls.delete(path));
  if (cropUrls.size > MAX_CACHED_CROPS) {
    const [[oldestPath, oldestUrl]] = cropUrls;
    cropUrls.delete(oldestPath);
    oldestUrl.then(URL.revokeObjectURL);
  }
  return url;
}

const apiRoot = new URL("api/", location.href).href;

// Reload the tiles, showing the old ones meanwhile. This uses MapLibre internals, because in the
// bundled version the public `setTiles` blanks the map.
async function refreshTiles(map) {
  if (!map.loaded()) await map.once("idle");
  const cache = map.style.sourceCaches.tiles;
  cache._cache.reset();
  await Promise.all(cache.getIds().map((id) => cache._reloadTile(id, "expired")));
}

function createServerBackend(metadata, cardActions) {
  const tiles = [`${apiRoot}tiles/{z}/{x}/{y}`];
  return {
    sources: { tiles: { type: "vector", tiles, maxzoom: metadata.maxZoom } },
    from: (name) => ({ source: "tiles", "source-layer": name }),
    // The basemap's server must never be sent the token.
    transformRequest: (url) => ({ url, headers: url.startsWith(apiRoot) ? authHeaders : {} }),
    noCrop: "The picture cannot be read.",
    card: (row) => fetchJson(`objects/${row}`),
    crop: (view) => fetchCrop(view),
    search: (text) => fetchJson(`search?${new URLSearchParams({ text })}`),
    cardActions,
  };
}
