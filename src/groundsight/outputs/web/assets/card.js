// The detail card that opens when an object is clicked.

const classNamed = (about, name) =>
  about.classes.find((useClass) => useClass.name === name) ?? { title: name, colour: "#7d8288" };

const UNSEEN_REASONS = {
  no_picture_in_range: "No picture is in range.",
  too_small: "It is too small in the pictures that face it.",
  unreadable: "The pictures that face it could not be read.",
  obstructed: "Pictures face it, but a hedge, trees or a vehicle is in the way.",
};
const LEVELS_SOURCES = { estimate: " (estimated)", height: " (from the height)" };

function cardParts(about, card, backend, onClose) {
  const kind = card.kind === "site" ? "Site" : "Building";
  const close = el("button", { class: "close", "aria-label": "Close", onclick: onClose }, "×");
  const names = [
    el("h2", { id: "card-title" }, card.name ?? kind),
    el("p", { class: "note" }, card.name && `${kind} · `, card.id),
  ];
  const buildSection = (title, ...children) => el("section", {}, el("h3", {}, title), children);
  const crops = card.views.map((view, index) => cropFigure(view, index, card.views, backend));
  const scores = about.confidenceKind === "probability" ? "Probabilities" : "Scores (uncalibrated)";
  return [
    el("header", {}, el("div", {}, names), close),
    el("section", {}, verdict(about, card)),
    card.basis && buildSection("The estimate rests on", el("p", { id: "basis" }, card.basis)),
    el("section", {}, el("dl", {}, buildAttributeRows(about, card))),
    crops.length && el("section", {}, el("div", { class: "crops" }, crops)),
    card.uses.length && buildSection(scores, el("ul", { class: "shares" }, useShares(about, card))),
    buildSection(about.fromOsm ? "OpenStreetMap" : "Label in the footprints", labelParts(about, card)),
    backend.cardActions?.(card),
  ];
}

const formatConfidence = (about, percent) => `${about.confidenceKind} ${confidenceText(about, percent)}`;

function verdict(about, card) {
  const isPredicted = card.status > NO_USE && card.status < LABELLED;
  const source = STATUS_NAMES[card.status] + (isPredicted ? `, ${formatConfidence(about, card.percent)}` : "");
  const unseenReason = UNSEEN_REASONS[card.unseenReason] ?? "No picture shows it well enough to classify it.";
  return [
    el("p", { class: "verdict" }, swatch(about, card), useName(about, card)),
    card.status !== NO_USE && el("p", { class: "note" }, source),
    !card.seen && el("p", { class: "note" }, unseenReason),
  ];
}

// Return the terms and descriptions of the attributes that the object has.
function buildAttributeRows(about, card) {
  const withConfidence = (text, percent) => (percent === undefined ? text : `${text}, ${formatConfidence(about, percent)}`);
  const getTitle = (name) => classNamed(about, name).title;
  const levelsNote = LEVELS_SOURCES[card.levelsSource] ?? "";
  const showsPictureUse = card.pictureUse && card.status >= LABELLED;
  const descriptions = {
    "Predicted use": showsPictureUse && withConfidence(getTitle(card.pictureUse), card.picturePercent),
    Group: card.group && withConfidence(card.group, card.groupPercent),
    "Ground floor": card.groundFloorUse && getTitle(card.groundFloorUse),
    Levels: card.levels && `${card.levels}${levelsNote}`,
    "Floor area": card.floorAreaM2 && `${number(card.floorAreaM2)} m²${levelsNote}`,
    [card.kind === "site" ? "Area" : "Footprint"]: card.footprintAreaM2 && `${number(card.footprintAreaM2)} m²`,
  };
  return Object.entries(descriptions).map(([term, text]) => text && [el("dt", {}, term), el("dd", {}, text)]);
}

function useShares(about, card) {
  return card.uses.map(([name, percent]) => {
    const { title, colour } = classNamed(about, name);
    const value = el("span", { class: "count" }, confidenceText(about, percent));
    return el("li", {}, el("span", {}, title), meter(percent / 100, colour), value);
  });
}

function labelParts(about, card) {
  const names = [card.label, ...(card.otherLabels?.split(";") ?? [])].filter(Boolean);
  const titles = names.map((name) => classNamed(about, name).title).join(", ");
  const check = { [AGREES]: "agrees", [DISAGREES]: "disagrees" }[card.check];
  const link = card.inOsm && outLink(`https://www.openstreetmap.org/${card.id}`, "Open in OSM");
  const label = el("span", {}, titles || "No label", check && el("span", { class: `tag ${check}` }, check));
  return el("p", { class: "heading" }, label, link);
}

function cropFigure(view, index, views, backend) {
  const frame = el("div", { class: "frame" });
  const showMessage = (text) => fill(frame, el("p", { class: "note" }, text));
  const alt = `Crop ${index + 1} of ${views.length}`;
  backend.crop(view).then(
    (src) => {
      const picture = el("img", { src, alt, onerror: () => showMessage(backend.noCrop) });
      const onclick = () => frame.parentNode.classList.toggle("enlarged");
      fill(frame, el("button", { title: "Enlarge", onclick }, picture));
    },
    (error) => showMessage(error.message),
  );
  const badge = views.length > 1 && el("span", { class: "camera" }, `${index + 1}`);
  return el("figure", {}, frame, badge, el("figcaption", {}, creditParts(view)));
}

function creditParts(view) {
  if (view.withheld) return [];
  const date = view.date && new Date(view.date).toLocaleDateString("en-GB", {
    dateStyle: "medium",
    timeZone: "UTC",
  });
  const link = view.url && outLink(view.url, "Open the picture");
  const items = [date ?? "Undated", view.author, view.licence, link].filter(Boolean);
  const file = view.file && el("span", { class: "file", title: view.file }, view.file);
  return [...items.map((item) => el("span", {}, item)), file];
}
