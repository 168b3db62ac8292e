// The search input and its result list.

const folded = (text) => text.normalize("NFKD").replace(/[\u0300-\u036f]/g, "").toLowerCase();

function startSearch(about, backend, onChoose) {
  const [input, list] = [byId("search"), byId("found")];
  let [results, activeIndex, pendingSearch] = [[], 0, null];

  function drawResults(open) {
    const options = results.map((result, index) => {
      const attributes = {
        id: `found-${index}`,
        role: "option",
        "aria-selected": `${index === activeIndex}`,
        onmousedown: (event) => event.preventDefault(), // keep the focus in the input
        onclick: () => selectResult(result),
      };
      const detail = [useName(about, result), result.name && result.id].filter(Boolean).join(" · ");
      const label = el("span", {}, result.name ?? result.id, el("small", {}, detail));
      return el("li", attributes, swatch(about, result), label);
    });
    fill(list, results.length ? options : el("li", { class: "note" }, "Nothing found."));
    list.hidden = !open;
    input.setAttribute("aria-expanded", open);
    input.setAttribute("aria-activedescendant", open && results.length ? `found-${activeIndex}` : "");
  }

  function selectResult({ row }) {
    drawResults(false);
    onChoose(row);
  }

  const search = reporting(async () => {
    const text = input.value.trim();
    const matches = text ? await backend.search(text) : [];
    if (text !== input.value.trim()) return; // superseded by a later search
    [results, activeIndex] = [matches, 0];
    drawResults(Boolean(text) && document.activeElement === input);
  });
  input.oninput = input.onfocus = () => (pendingSearch = search());
  input.onblur = () => drawResults(false);
  input.onkeydown = async (event) => {
    const step = { ArrowDown: 1, ArrowUp: -1 }[event.key];
    if (step && results.length) {
      event.preventDefault();
      activeIndex = (activeIndex + step + results.length) % results.length;
      drawResults(true);
    } else if (event.key === "Enter") {
      await pendingSearch;
      if (results.length) selectResult(results[activeIndex]);
    }
  };
}
