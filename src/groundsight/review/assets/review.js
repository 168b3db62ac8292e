// Entry point of the review app: three tabs that share one map, which polls for new votes.

const POLL_INTERVAL_MS = 2000;

class ReviewApp {
  constructor(metadata) {
    const buildVoteButton = (card) => {
      const onclick = () => this.showTab("vote", card.id);
      const button = el("button", { class: "action", onclick }, "Vote on this one");
      return card.views.length && card.status !== CONFIRMED && el("section", {}, button);
    };
    this.app = window.groundsight = new App(metadata, createServerBackend(metadata, buildVoteButton));
    this.voting = new VotingPanel(this.app, () => this.voting.active || this.poll());
    for (const tab of byId("tabs").children) tab.onclick = () => this.showTab(tab.dataset.tab);
    this.showTab(document.body.dataset.tab);
    setInterval(() => document.hidden || this.poll(), POLL_INTERVAL_MS);
  }

  showTab(name, objectId) {
    const { app } = this;
    const { map } = app.view;
    // Voting pans the map, so save the camera and restore it afterwards.
    if (name === "vote") this.savedCamera ??= { center: map.getCenter(), zoom: map.getZoom() };
    else if (this.savedCamera) {
      map.jumpTo(this.savedCamera);
      this.savedCamera = null;
    }
    sessionStorage.setItem("tab", (document.body.dataset.tab = name));
    for (const tab of byId("tabs").children) tab.ariaCurrent = `${tab.dataset.tab === name}`;
    app.close();
    app.view.spotlight();
    app.view.redraw(name === "vote" ? null : app.filter);
    if (name === "vote") this.voting.start(objectId);
    this.poll();
  }

  async poll() {
    try {
      await this.syncWithServer();
    } catch (error) {
      toast(error.message, POLL_INTERVAL_MS + 500);
    }
  }

  async showResults() {
    const results = await fetchJson("results");
    const resultsJson = JSON.stringify(results);
    if (resultsJson !== this.displayedResultsJson) fill(byId("results"), buildResultElements(this.app.about, results));
    this.displayedResultsJson = resultsJson; // redrawing unchanged results would clear the text selection
  }

  async syncWithServer() {
    const { app } = this;
    const { instanceId, version } = await fetchJson("version");
    if (instanceId !== app.about.instanceId) {
      await this.voting.requestChain;
      return location.reload(); // the map was regenerated, or the server restarted
    }
    const tab = document.body.dataset.tab;
    if (tab === "results") await this.showResults();
    if (version === app.about.version || tab === "vote") return; // that tab hides the uses
    Object.assign(app.about, await fetchJson("map"), { instanceId });
    app.legend.draw();
    if (app.row !== undefined) await app.fillCard(app.row);
    await refreshTiles(app.view.map);
  }
}

// Default to the Vote tab, because the Map tab would bias voters with the predictions.
document.body.dataset.tab = sessionStorage.getItem("tab") ?? "vote";
fetchJson("map").then(
  (metadata) => new ReviewApp(metadata),
  (error) => toast(error.message, 0),
);
