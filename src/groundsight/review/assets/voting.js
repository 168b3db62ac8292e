// The Vote tab. The next question is displayed optimistically, while the vote is being sent.

// Keyboard shortcut, button text and API value of each answer.
const ANSWERS = [
  ["y", "Yes", "yes"],
  ["u", "Unsure", "unsure"],
  ["n", "No", "no"],
  ["w", "Wrong building", "wrong_building"],
  ["x", "No building", "no_building"],
];
// Excludes n (No), which may be pressed twice by accident, and z (Undo).
const CLASS_KEYS = "abcdefghijklmopqrstuvwxy1234567890";

// Return a fixed shortcut per class name: the first unused letter of its title, else any unused key.
function assignClassShortcuts(classes) {
  const [keys, unusedKeys] = [new Map(), new Set(CLASS_KEYS)];
  for (const getCandidateKeys of [(title) => title[0], (title) => title + CLASS_KEYS]) {
    for (const { name, title } of classes.filter(({ name }) => !keys.has(name))) {
      const key = [...getCandidateKeys(folded(title))].find((letter) => unusedKeys.delete(letter));
      if (key) keys.set(name, key);
    }
  }
  return keys;
}

class VotingPanel {
  queue = [];
  answered = [];
  requestChain = Promise.resolve();
  pendingRequestCount = 0;

  constructor(app, onVote) {
    Object.assign(this, { app, onVote, classShortcuts: assignClassShortcuts(app.about.classes) });
    this.voter = localStorage.getItem("voter");
    byId("sign-in").onsubmit = (event) => {
      event.preventDefault();
      this.setVoter(byId("voter").value.trim());
    };
    byId("rename").onclick = () => this.setVoter("");
    byId("undo").onclick = () => this.undo();
    addEventListener("keydown", (event) => this.handleKeyDown(event));
    addEventListener("beforeunload", (event) => this.pendingRequestCount && event.preventDefault());
  }

  get active() {
    return document.body.dataset.tab === "vote";
  }

  setVoter(voter) {
    localStorage.setItem("voter", voter);
    const { requestedObjectId } = this;
    Object.assign(this, { voter, queue: [], answered: [], state: null, requestedObjectId: null });
    this.start(requestedObjectId);
  }

  // Start voting. If `objectId` is given, its question comes first.
  start(objectId) {
    this.displayedItemId = null;
    if (objectId) [this.queue, this.state] = [[], null];
    this.requestedObjectId = this.voter ? null : objectId;
    this.draw();
    byId(this.voter ? "voting" : "voter").focus();
    if (!this.voter) return;
    if (objectId) this.enqueueRequest("choose", { object_id: objectId }, (question) => this.prependQuestion(question));
    this.fetchQuestions();
  }

  fetchQuestions() {
    this.enqueueRequest("next", {}, (state) => this.updateQueue(state));
  }

  // Requests are serialized, so that an undo cannot arrive before its vote.
  enqueueRequest(path, body, onResponse, onFailure) {
    const { voter } = this;
    this.pendingRequestCount++;
    this.requestChain = this.requestChain
      .then(() => fetchJson(path, { ...body, voter }))
      .then(
        (response) => voter === this.voter && onResponse(response),
        (error) => {
          toast(error.message);
          if (voter === this.voter) onFailure?.(error);
        },
      )
      .finally(() => {
        this.pendingRequestCount--;
        this.draw();
      });
  }

  // Keep the displayed question, and replace the rest of the queue with the server's questions.
  updateQueue(state) {
    this.state = state;
    const current = this.queue.slice(0, 1);
    const knownItemIds = new Set([...current, ...this.answered].map(({ item }) => item));
    this.queue = [...current, ...state.questions.filter(({ item }) => !knownItemIds.has(item))];
    for (const { view } of this.queue) fetchCrop(view, true).catch(() => {}); // errors are reported on display
  }

  prependQuestion(question) {
    const excludeQuestion = (questions) => questions.filter(({ item }) => item !== question.item);
    this.queue = [question, ...excludeQuestion(this.queue)];
    this.answered = excludeQuestion(this.answered);
  }

  submitAnswer(answer, use) {
    if (!this.isPictureLoaded) return; // ignore input until the picture is displayed
    if (answer === "no" && !use) return this.drawAnswers(true);
    const question = this.queue.shift();
    this.answered.push(question);
    const onResponse = (state) => {
      this.updateQueue(state);
      this.onVote();
    };
    // Discard a rejected vote (409). After any other failure, repeat the question.
    const onFailure = ({ status }) => (status === 409 ? this.fetchQuestions() : this.prependQuestion(question));
    this.enqueueRequest("vote", { item: question.item, answer, use }, onResponse, onFailure);
    this.draw();
  }

  undo() {
    if (this.correcting) return this.drawAnswers(false);
    const question = this.answered.pop();
    if (!question) return;
    this.prependQuestion(question);
    this.enqueueRequest("undo", { item: question.item }, this.onVote);
    this.fetchQuestions();
    this.draw();
  }

  handleKeyDown(event) {
    if (!this.active || isTyping(event) || event.repeat) return;
    const key = event.key.toLowerCase();
    const hasNoModifier = !(event.ctrlKey || event.metaKey || event.altKey);
    if (key === "z" || (key === "escape" && this.correcting)) this.undo();
    else if (hasNoModifier && this.displayedItemId) {
      [...byId("answers").children].find((button) => button.dataset.key === key)?.click();
    }
  }

  draw() {
    const [question] = this.queue;
    const finished = this.voter && !question && this.state && !this.pendingRequestCount;
    byId("sign-in").hidden = Boolean(this.voter);
    byId("progress").hidden = !this.voter;
    byId("question-panel").hidden = !question;
    byId("finished").hidden = !finished;
    byId("undo").disabled = !this.answered.length && !this.correcting;
    byId("rename").textContent = this.voter;
    if (this.state) {
      const { cast, open, total } = this.state;
      byId("vote-count").textContent =
        `Your votes: ${number(cast)} · Closed: ${number(total - open)} of ${number(total)}`;
    }
    if (finished) this.drawFinished();
    if (this.active && (!question || question.item !== this.displayedItemId)) this.showQuestion(question);
  }

  drawFinished() {
    const { waiting, open } = this.state;
    const [title, text] = waiting
      ? ["The last items are with other voters", "Any that they leave will appear here."]
      : open
        ? ["You have seen every item", "The open ones need votes from other people."]
        : ["Every item is closed", "See the results, or click a building on the map to vote on it."];
    byId("finished-title").textContent = title;
    byId("finished-text").textContent = text;
    clearTimeout(this.retryTimer);
    if (waiting) this.retryTimer = setTimeout(() => this.active && this.voter && this.fetchQuestions(), 3000);
  }

  async showQuestion(question) {
    const { view: map } = this.app;
    Object.assign(this, { displayedItemId: question?.item, isPictureLoaded: false, correcting: false });
    byId("question-panel").dataset.item = "";
    if (!question) return map.spotlight();
    this.drawAnswers(false);
    fill(byId("picture"));
    fill(byId("picture-credit"), creditParts(question.view));
    const picture = await fetchCrop(question.view, true).then(
      (src) => el("img", { src, alt: "The picture to review" }),
      (error) => el("p", { class: "note" }, error.message),
    );
    if (this.displayedItemId !== question.item) return;
    fill(byId("picture"), picture);
    this.isPictureLoaded = true;
    byId("question-panel").dataset.item = question.item;
    if (!this.active) return;
    const bounds = await map.spotlight(question.shape, [question.view]);
    map.reveal(bounds, { always: true, animate: false });
  }

  drawAnswers(correcting) {
    const { about: metadata } = this.app;
    const [{ label, kind }] = this.queue;
    const buildButton = (key, text, onclick) => {
      const attributes = { class: "action", "data-key": key, "aria-keyshortcuts": key, onclick };
      return el("button", attributes, key && el("kbd", { "aria-hidden": "true" }, key), text);
    };
    const buttons = correcting
      ? metadata.classes
          .filter(({ name, kinds }) => name !== label && kinds.includes(kind))
          .map(({ name, title }) => buildButton(this.classShortcuts.get(name), title, () => this.submitAnswer("no", name)))
      : ANSWERS.map(([key, text, answer]) =>
          buildButton(key, text.replace("building", kind), () => this.submitAnswer(answer)),
        );
    const prompt = [`Is this the ${kind}’s use? `, el("b", {}, classNamed(metadata, label).title)];
    const hadFocus = byId("answers").contains(document.activeElement);
    fill(byId("question"), correcting ? "What is its use?" : prompt);
    fill(byId("answers"), buttons).className = correcting ? "classes" : "";
    byId("hint").textContent = correcting
      ? "If none fits, undo and answer unsure."
      : `Vote on the middle ${kind}. Mixed use? Unsure.`;
    this.correcting = correcting;
    byId("undo").disabled = !this.answered.length && !correcting;
    if (hadFocus) byId("voting").focus();
  }
}
