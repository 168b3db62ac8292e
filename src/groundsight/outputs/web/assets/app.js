// The application. `backend` supplies the data, either embedded in the page or from a server.

class App {
  filter = new Filter();

  constructor(about, backend) {
    Object.assign(this, { about, backend });
    document.title = `${about.title} · groundsight`;
    byId("title").textContent = about.title;
    const open = reporting((row, options) => this.open(row, options));
    this.legend = new Legend(about, this.filter, () => this.view.redraw(this.filter));
    try {
      this.view = new MapView(about, this.filter, backend, open);
    } catch (error) {
      toast("This browser cannot draw the map: enable WebGL or use another browser.", 0);
      throw error;
    }
    this.view.map.once("load", () => (document.body.dataset.ready = "true"));
    startSearch(about, backend, (row) => open(row, { always: true }));

    const basemap = byId("basemap");
    basemap.onchange = () =>
      this.view.showBasemap(basemap.checked, basemap.dataset.style).catch(() => {
        basemap.checked = false;
        toast("The basemap could not be loaded: it needs the internet.");
      });
    byId("legend").ontoggle = ({ target }) => onPhone.matches && target.open && this.close();
    addEventListener("keydown", (event) => {
      if (event.key === "Escape" && this.row !== undefined) this.close();
      if (event.key === "/" && !isTyping(event)) {
        event.preventDefault();
        byId("search").focus();
      }
    });
  }

  async open(row, options) {
    if (row === undefined) return this.close();
    const card = await this.fillCard(row);
    if (!card) return;
    if (onPhone.matches) byId("legend").open = false;
    const panel = byId("card");
    if (!panel.contains(document.activeElement)) this.opener = document.activeElement;
    Object.assign(panel, { hidden: false, scrollTop: 0 }).focus({ preventScroll: true });
    this.view.reveal(await this.view.spotlight(card.shape, card.views), options);
  }

  async fillCard(row) {
    this.row = row;
    const card = await this.backend.card(row);
    if (row !== this.row) return undefined; // superseded by a later click
    fill(byId("card"), cardParts(this.about, card, this.backend, () => this.close()));
    return card;
  }

  close() {
    if (this.row === undefined) return;
    this.row = undefined;
    const hadFocus = byId("card").contains(document.activeElement);
    byId("card").hidden = true;
    this.view.spotlight();
    if (hadFocus && !onPhone.matches) this.opener?.focus();
  }
}
