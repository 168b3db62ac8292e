// The Results tab: statistics of the votes.

function buildResultElements(metadata, results) {
  const buildRow = (name, { right, of }, colour = "#7d8288") => {
    const text = `${Math.round((100 * right) / of)}% · ${number(right)} of ${number(of)}`;
    const value = el("span", { class: "count" }, text);
    return of && el("li", {}, el("span", {}, name), value, meter(right / of, colour));
  };
  const buildSection = (title, note, ...rows) =>
    rows.flat().some(Boolean) &&
    el("section", {}, el("h2", {}, title), el("p", { class: "note" }, note), el("ul", {}, rows));
  const buildCount = (name) => el("li", {}, name, el("b", {}, number(results[name])));
  const multiVoteCount = results.full_agreement + results.split;
  const compareToClosed = (right) => ({ right, of: right && results.closed });
  const source = labelSource(metadata);
  const classRows = Object.entries(results.osm_confirmed_by_class).map(([name, agreement]) => {
    const { title, colour } = classNamed(metadata, name);
    return buildRow(title, agreement, colour);
  });
  return [
    el("ul", { class: "figures" }, ["votes", "voters", "closed", "settled"].map(buildCount)),
    !results.closed && el("p", { class: "note" }, "Results appear once an item has all its votes."),
    buildSection(
      "Agreement",
      "Of the closed items with several votes.",
      buildRow("Full agreement", { right: results.full_agreement, of: multiVoteCount }),
      buildRow("Split votes", { right: results.split, of: multiVoteCount }),
    ),
    buildSection(
      `Labels from ${source} confirmed`,
      "Of the settled items that have a label there.",
      buildRow("All classes", results.osm_confirmed),
      classRows,
    ),
    buildSection(
      "The model",
      "How often its use matches each. To compare models, run groundsight evaluate with --validated.",
      buildRow(`The label from ${source}`, results.model_against_osm),
      buildRow("The settled class", results.model_against_votes),
    ),
    buildSection(
      "Closed on no class",
      "Every vote gave this answer.",
      buildRow("Unsure", compareToClosed(results.verdicts.unsure)),
      buildRow("Wrong building", compareToClosed(results.verdicts.wrong_building)),
      buildRow("No building", compareToClosed(results.verdicts.no_building)),
    ),
    results.not_random &&
      el("p", { class: "note" }, `Items not sampled at random, which bias these percentages: ${number(results.not_random)}.`),
  ];
}
