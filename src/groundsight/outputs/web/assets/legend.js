// The legend with its counts and filters, and the labels and swatches for display attributes.

const STATUS_NAMES = [
  "Unknown use",
  "Estimated from context",
  "Seen, uncertain",
  "Seen in pictures",
  "Known from a label",
  "Confirmed by votes",
];
const SAMPLE_COLOURS = { colour: "#3f7fbf", tint: "#aac2d8" }; // for swatches that explain a source

const labelSource = (about) => (about.fromOsm ? "OSM" : "the footprints");

function useName(about, { use, status }) {
  if (status === NO_USE) return STATUS_NAMES[NO_USE];
  return about.classes[use].title + ({ [UNCERTAIN]: "?", [ESTIMATED]: " (estimated)" }[status] ?? "");
}

// Format a probability as a percentage. An uncalibrated score is shown as a decimal instead.
function confidenceText(about, percent) {
  return about.confidenceKind === "probability" ? `${percent}%` : (percent / 100).toFixed(2);
}

function swatch(about, { use, status }) {
  const colours = about.classes[use] ?? SAMPLE_COLOURS;
  const colour = { [NO_USE]: about.unseen.fill, [ESTIMATED]: colours.tint }[status] ?? colours.colour;
  return el("span", { class: `swatch status-${status}`, style: `background-color:${colour}` });
}

class Legend {
  constructor(about, filter, onChange) {
    Object.assign(this, { about, filter, onChange });
    byId("least-name").textContent = `Minimum ${about.confidenceKind}`;
    byId("confidence-note").textContent = about.confidenceNote;
    byId("check-name").textContent = `Only what differs from ${labelSource(about)}`;
    byId("check").parentNode.hidden = !about.seen; // only pictures and votes are compared with labels
    byId("least").oninput = ({ target }) => this.change(() => (filter.minPercent = +target.value));
    byId("check").onchange = ({ target }) => this.change(() => (filter.onlyChecks = target.checked));
    byId("show-all").onclick = () => {
      this.change(() => filter.hiddenUses.clear());
      byId("uses").querySelector("input").focus();
    };
    const collapseOnPhone = () => (byId("legend").open = !onPhone.matches);
    onPhone.addEventListener("change", collapseOnPhone);
    collapseOnPhone();
    this.draw();
  }

  change(apply) {
    apply();
    this.draw();
    this.onChange();
  }

  count(predicate) {
    return this.about.tally.reduce((sum, category) => sum + (predicate(category) ? category.count : 0), 0);
  }

  draw() {
    const { about, filter } = this;
    const focused = document.activeElement?.id;
    const countUse = (use) => this.count((category) => category.use === use);
    const uses = [...about.classes.keys()].filter(countUse).sort((a, b) => countUse(b) - countUse(a));
    fill(byId("uses"), uses.map((use) => this.buildUseCheckbox(use, uses)));
    byId("show-all").hidden = !filter.hiddenUses.size;
    const buildPreview = (use) => [swatch(about, { use, status: MAPPED }), about.classes[use].title];
    fill(byId("legend-glance"), uses.map((use) => el("span", {}, buildPreview(use))));

    const statuses = [CONFIRMED, LABELLED, MAPPED, UNCERTAIN, ESTIMATED, NO_USE]
      .filter((status) => this.count((category) => category.status === status))
      .map((status) => {
        const content = [swatch(about, { status }), STATUS_NAMES[status]];
        return this.buildCheckbox("status", status, filter.hiddenStatuses, content);
      });
    fill(byId("statuses"), statuses);
    const disputedCount = this.count(({ status, check }) => status === LABELLED && check === DISAGREES);
    fill(byId("dispute-note"), `✕ Prediction disagrees with the label: ${number(disputedCount)}`).hidden = !disputedCount;
    fill(
      byId("checks"),
      this.buildCheckbox("check", DISAGREES, filter.hiddenChecks, "Prediction disagrees"),
      this.buildCheckbox("check", UNLABELLED, filter.hiddenChecks, `No label in ${labelSource(about)}`),
    ).hidden = !filter.onlyChecks;

    const minimumText = confidenceText(about, filter.minPercent);
    byId("least-value").textContent = minimumText;
    byId("least").setAttribute("aria-valuetext", minimumText);
    const [withUse, all] = [this.count(({ status }) => status !== NO_USE), this.count(() => true)];
    byId("subtitle").textContent = `Uses of ${number(withUse)} of ${number(all)} buildings and sites`;
    if (focused) byId(focused)?.focus({ preventScroll: true });
  }

  buildUseCheckbox(use, uses) {
    const { about, filter } = this;
    const { title } = about.classes[use];
    const onclick = () =>
      this.change(() => (filter.hiddenUses = new Set(uses.filter((other) => other !== use))));
    const only = { id: `only-${use}`, class: "link only", "aria-label": `Only ${title}`, onclick };
    const content = [swatch(about, { use, status: MAPPED }), title];
    return this.buildCheckbox("use", use, filter.hiddenUses, content, el("button", only, "only"));
  }

  // Build a filter checkbox. Its count applies only the other criteria, so it equals the number
  // of objects that checking it would add.
  buildCheckbox(attribute, value, hidden, content, extra) {
    const count = this.count((category) => category[attribute] === value && this.filter.passes(category, attribute));
    const onchange = () => this.change(() => hidden.delete(value) || hidden.add(value));
    const inputAttributes = { type: "checkbox", id: `${attribute}-${value}`, checked: !hidden.has(value), onchange };
    const label = el("label", {}, el("input", inputAttributes), content);
    return el("li", {}, label, extra, el("span", { class: "count" }, number(count)));
  }
}
