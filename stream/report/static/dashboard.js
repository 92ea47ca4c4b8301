// The live dashboard. The server sends whole views, so the page's only state is the URL fragment.

const panel = new KeyPanel();
const comparisonPanel = new ComparisonPanel();
const compareButton = h("button.link", "Compare keys");
const overviewMenu = new Menu(() => (location.hash = "view=incidents"));
const streamMenu = new Menu((stream) => (location.hash = new URLSearchParams({ stream })));
const keyMenu = new Menu((key) => pushFragment({ key, zoom: null, view: null }));
const [header, advice, content, pageLabel] = [h("div"), h(".stack"), h("div"), h("span")];
const [previousButton, nextButton] = [h("button.link", "Previous"), h("button.link", "Next")];
const search = createSearchBox((text) => {
  replaceFragment({ contains: text || null, offset: null });
  connection.connect();
});
const labelInput = Object.assign(h("input"), { placeholder: "Filter by label: az=b", ariaLabel: "Filter by label" });
labelInput.pattern = "[^=]+=[^]*";
labelInput.onchange = () => {
  if (!labelInput.value || !labelInput.reportValidity()) return;
  addLabelFilter(labelInput.value.trim().replace(/\s*=\s*/, "="));
  labelInput.value = "";
};
const labelFilters = h(".toolbar");
const pager = h(".pager", pageLabel, previousButton, nextButton);
const keySection = h(
  "section",
  h("h3", "Keys"),
  h("p.note", compareButton),
  search,
  labelInput,
  labelFilters,
  pager,
  keyMenu.element,
);
const sidebar = h("nav", overviewMenu.element, h("section", h("h3", "Streams"), streamMenu.element), keySection);
const connection = new LiveConnection(getSubscriptionUrl, {
  streams: showStreams,
  overview: showOverview,
  stream: showStream,
});

const getLabelFilters = () => readFragment().getAll("label");

/** `label` is "name=value", and replaces any filter on that name. */
function addLabelFilter(label) {
  const others = getLabelFilters().filter((other) => other.split("=")[0] !== label.split("=")[0]);
  pushFragment({ label: [...others, label], offset: null });
}

function removeLabelFilter(label) {
  pushFragment({ label: getLabelFilters().filter((other) => other !== label), offset: null });
}

function muteFilteredLabels() {
  const labels = Object.fromEntries(getLabelFilters().map((label) => label.split(/=(.*)/s, 2)));
  openMuteDialog([{ stream: readFragment().get("stream"), labels }]);
}

function getSubscriptionUrl() {
  const query = readFragment();
  query.delete("zoom");
  // An invalid parameter would make every connection fail.
  if (!/^\d{1,9}$/.test(query.get("offset"))) query.delete("offset");
  for (const label of getLabelFilters()) if (!label.includes("=")) query.delete("label", label);
  return `dashboard/live?${query}`;
}

function showHeader(title, subtitle, totals) {
  document.title = title ? `${title} · bayes-stream` : "bayes-stream";
  setChildren(header, createPageHeader(title ?? "bayes-stream", subtitle, totals, connection.indicator));
}

/** Show `element` instead of a key's charts. */
function showMessage(element) {
  updateChildren(content, element);
  panel.clear();
}

function showOverview({ current_count: currentCount, incidents, mutes }) {
  const detail = `${currentCount || "none"} current${mutes.length ? `, ${formatCount(mutes.length, "mute")}` : ""}`;
  overviewMenu.show([{ id: "", name: "Incidents", detail, badge: currentCount, alerting: true }], incidents && "");
  if (!incidents || readFragment().get("stream")) return;
  replaceFragment({ view: "incidents" });
  setChildren(content, createOverview({ incidents, mutes }));
  panel.clear();
}

function showStreams({ streams, selected }) {
  sidebar.hidden = !streams.length && selected != null;
  const items = streams.map(({ name, events, alerting, error }) => {
    const summary = alerting ? `${formatCount(alerting, "key")} alerting` : formatCount(events, "event");
    const detail = events == null ? "not running" : error ? `${summary}; config error` : summary;
    return { id: name, name, detail, badge: alerting, alerting: true };
  });
  streamMenu.show(items, selected);
  const current = streams.find(({ name }) => name === selected);
  if (current?.events != null) return;
  keySection.hidden = true;
  showHeader();
  setChildren(advice);
  if (selected == null) return; // the overview
  const notice = current
    ? createNotice(`The stream “${selected}” is not running`, current.error)
    : selected && createNotice(`There is no stream “${selected}”`, "It may have been deleted.");
  showMessage(h("div", notice || null, !streams.length && createFirstStreamHelp()));
}

function showStream(stream) {
  const { name, key, view } = stream;
  const fragment = readFragment();
  // A view can arrive between a change of the fragment and its `hashchange` event.
  if ((fragment.get("stream") || name) !== name || (fragment.get("key") ?? key) !== key) return;
  compareButton.onclick = () => (location.hash = new URLSearchParams({ stream: name, view: "compare" }));
  showHeader(name, stream.model, createTotals(stream));
  showKeys(stream);
  if (ComparisonPanel.isSelected) {
    setChildren(advice);
    if (!comparisonPanel.element.isConnected) setChildren(content, comparisonPanel.element);
    panel.clear();
    return comparisonPanel.show(name);
  }
  replaceFragment({ stream: name, key });
  setChildren(advice, createAdviceBox(stream.error), createAdviceBox(stream.advice));
  if (view) {
    if (!panel.element.isConnected) setChildren(content, panel.element);
    const createChip = (label) => createButton("button.chip", label, () => addLabelFilter(label));
    // The button outlives a change of key, so it reads the selection when it is clicked.
    const muteKey = () => openMuteDialog([{ stream: readFragment().get("stream"), keys: [readFragment().get("key")] }]);
    const muteControl = stream.is_muted
      ? createFragmentLink("a.link", "Muted", { view: "incidents" })
      : createButton("button.link", "Mute…", muteKey);
    updateChildren(panel.toolbar, formatLabels(view.labels).map(createChip), muteControl);
    panel.show(view, stream, name);
  } else if (key != null) {
    const reason = stream.key_is_pending
      ? "Its first bucket is still open, or its counter has only a baseline."
      : "It may have expired or been deleted.";
    showMessage(createNotice(`There is no key “${formatKey(key || null)}” in this stream`, reason));
  } else {
    showMessage(stream.keys ? h("p.empty", "Choose a key.") : createFirstEventHelp(name, stream.example));
  }
}

function showKeys({
  key: selectedKey,
  keys: keyCount,
  view,
  listed,
  matching,
  offset,
  page_size: pageSize,
  has_labels: hasLabels,
}) {
  const shortNames = abbreviateSeriesKeys(listed.map(({ key }) => formatKey(key)));
  const items = listed.map(({ key, n, alerts, reasons }, index) => ({
    id: key ?? "",
    name: formatKey(key),
    shortName: shortNames[index],
    detail: reasons.length ? reasons.join("; ") : formatCount(n, "event"),
    badge: alerts,
    alerting: reasons.length > 0,
  }));
  keyMenu.show(items, ComparisonPanel.isSelected ? null : selectedKey);
  keySection.hidden = keyCount < (view ? 2 : 1) && !search.value;
  labelInput.hidden = !hasLabels;
  const createChip = (label) => createButton("button.chip", `${label} ✕`, () => removeLabelFilter(label));
  const muteButton =
    getLabelFilters().length > 0 && createButton("button.link", "Mute these labels…", muteFilteredLabels);
  updateChildren(labelFilters, getLabelFilters().map(createChip), muteButton);
  search.hidden = keyCount <= 10 && !search.value;
  const [first, last, total] = [offset + 1, Math.min(offset + pageSize, matching), matching].map(formatInteger);
  setChildren(pageLabel, matching ? `${first}–${last} of ${total}` : "No key matches.");
  pager.hidden = matching > 0 && matching <= pageSize;
  previousButton.disabled = offset === 0;
  nextButton.disabled = offset + pageSize >= matching;
  previousButton.onclick = () => pushFragment({ offset: Math.max(offset - pageSize, 0) || null });
  nextButton.onclick = () => pushFragment({ offset: offset + pageSize });
}

function createCurlCommand(method, name, suffix, body) {
  const quote = (text) => `'${text.replaceAll("'", "'\\''")}'`;
  const url = new URL(`streams/${encodeURIComponent(name)}${suffix}`, location.origin + location.pathname).href;
  const authorization = DATA.token ? ` -H "Authorization: Bearer $BAYES_STREAM_TOKEN"` : "";
  const payload = `-H 'Content-Type: application/json' -d ${quote(JSON.stringify(body))}`;
  return h("pre", `curl -X ${method} ${quote(url)}${authorization} \\\n  ${payload}`);
}

function createFirstStreamHelp() {
  return h(
    ".card.welcome",
    h("h2", "There are no streams yet"),
    h("p", "Create one, with the model that suits your data:"),
    createCurlCommand("PUT", "latency", "", { model: "auto" }),
    h("p", "Send it an event, and it appears here at once:"),
    createCurlCommand("POST", "latency", "/events", { value: 112.5, key: "web-1" }),
    h("p.note", "To look around first, run ", h("code", "bayes-stream serve --demo"), "."),
  );
}

function createFirstEventHelp(name, event) {
  return h(
    ".card.welcome",
    h("h2", "This stream has no keys yet"),
    event && [
      h("p", "This request validates an event and stores nothing:"),
      createCurlCommand("POST", name, "/events?dry_run=true", event),
      h("p", "Put in your own values and remove ", h("code", "?dry_run=true"), " to store the event."),
    ],
    h("p.note", "The first stored event fixes the type of the stream's times and the length of its vectors."),
  );
}

function loadFragment() {
  search.value = readFragment().get("contains") ?? "";
  connection.connect();
}

sidebar.hidden = true;
showHeader();
document.body.append(header, h(".layout", sidebar, h("main.stack", advice, content)));
addEventListener("hashchange", loadFragment);
document.addEventListener("visibilitychange", () => connection.connect());
loadFragment();
