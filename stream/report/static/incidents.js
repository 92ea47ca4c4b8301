// The dashboard's overview: incidents across all streams, and mutes.

const MAX_LISTED_KEYS = 12;
const RESOLUTION_NAMES = { accepted: "new normal", muted: "muted", removed: "closed" };
const MUTE_DURATIONS = { "1 hour": 3600, "4 hours": 4 * 3600, "1 day": 86400, "1 week": 7 * 86400 };

const formatTime = (text) => `${formatPosition(Math.floor(Date.parse(text) / 1000), "date")} UTC`;

/** `parameters` is a list of [name, value] for the URL fragment. */
function createFragmentLink(selector, text, parameters) {
  return Object.assign(h(selector, text), { href: `#${new URLSearchParams(parameters)}` });
}

function describeMuteScope({ stream, keys, labels }) {
  const keyText = keys && (keys.length === 1 ? `key ${formatKey(keys[0] || null)}` : formatCount(keys.length, "key"));
  return [stream ? `stream ${stream}` : "all streams", keyText, ...formatLabels(labels)].filter(Boolean).join(", ");
}

/** Rejects with the service's error message. */
async function sendRequest(method, path, body) {
  const response = await fetch(new URL(path, location.origin + location.pathname), {
    method,
    body: JSON.stringify(body),
  });
  if (!response.ok) throw new Error((await response.json()).detail);
}

/** Ask for a duration, and create one mute for each of `scopes`. */
function openMuteDialog(scopes) {
  const options = Object.entries(MUTE_DURATIONS).map(([text, value]) => Object.assign(h("option", text), { value }));
  const [duration, comment, error] = [h("select", options), h("input"), h("p.alerting")];
  const confirm = createButton("button.action", "Mute", async () => {
    confirm.disabled = true;
    const end = new Date(Date.now() + 1000 * duration.value).toISOString();
    try {
      for (const scope of scopes) await sendRequest("POST", "mutes", { ...scope, end, comment: comment.value || null });
      dialog.close();
    } catch (failure) {
      setChildren(error, failure.message);
      confirm.disabled = false;
    }
  });
  const dialog = h(
    "dialog.card.stack",
    h("h2", "Mute"),
    scopes.map((scope) => h("p", capitalize(describeMuteScope(scope)))),
    h("p.note", "Matching keys page nobody, and their events are not learnt from."),
    h(".controls", h("label", h("span.label", "Duration"), duration), h("label", h("span.label", "Comment"), comment)),
    error,
    h(
      ".toolbar",
      confirm,
      createButton("button.link", "Cancel", () => dialog.close()),
    ),
  );
  dialog.onclose = () => dialog.remove();
  document.body.append(dialog);
  dialog.showModal();
}

/** The scopes that cover an incident: its common labels, and those of its firing keys that lack them. */
function getIncidentScopes({ streams, common_labels: labels, is_fleet_wide: isFleetWide, alerts }) {
  return streams.flatMap((stream) => {
    const own = alerts.filter((alert) => alert.stream === stream);
    if (isFleetWide || !own.length) return { stream, labels };
    const keys = new Set(own.filter((alert) => alert.firing && !alert.has_common_labels).map(({ key }) => key ?? ""));
    const labelScope = own.some((alert) => alert.has_common_labels) && { stream, labels };
    return [labelScope, keys.size && { stream, keys: [...keys] }].filter(Boolean);
  });
}

function createIncidentCard(incident) {
  const { streams, alerts, started_at: start, ended_at: end } = incident;
  const labelParameters = formatLabels(incident.common_labels).map((label) => ["label", label]);
  const alertsByKey = Map.groupBy(alerts, ({ stream, key }) => JSON.stringify([stream, key]));
  const keyLinks = [...alertsByKey.values()].slice(0, MAX_LISTED_KEYS).map((keyAlerts) => {
    const [{ stream, key }] = keyAlerts;
    const name = `${streams.length > 1 ? `${stream}, ` : ""}${elideMiddle(formatKey(key))}`;
    const reasons = keyAlerts.map(({ reason, firing }) => (firing || end ? reason : `${reason}, ended`));
    return h("li", createFragmentLink("a.link", name, { stream, key: key ?? "" }), " ", h("small", reasons.join("; ")));
  });
  const omittedCount = incident.key_count - keyLinks.length;
  const streamLinks = streams.map((stream) =>
    alerts.some((alert) => alert.stream === stream && alert.has_common_labels)
      ? createFragmentLink("a.link", `Matching keys of ${stream}`, [["stream", stream], ...labelParameters])
      : createFragmentLink("a.link", `All keys of ${stream}`, { stream }),
  );
  const status = end ? (RESOLUTION_NAMES[incident.resolution] ?? "resolved") : incident.severity;
  const period = end ? `${formatTime(start)} to ${formatTime(end)}` : `since ${formatTime(start)}`;
  const card = createCard(
    `${streams.join(", ")}: ${incident.summary}`,
    [
      createLegendItem("dot", end ? "good" : "alert", status),
      h("span", period),
    ],
    h("ul.key-list", keyLinks, omittedCount > 0 && h("li.note", `and ${formatInteger(omittedCount)} more`)),
    h(
      ".toolbar",
      streamLinks,
      !end && createButton("button.link", "Mute…", () => openMuteDialog(getIncidentScopes(incident))),
    ),
  );
  card.classList.add("incident");
  return card;
}

function createMutesCard(mutes) {
  const error = h("p.alerting");
  const removeMute = ({ id }) =>
    sendRequest("DELETE", `mutes/${id}`).catch(({ message }) => setChildren(error, message));
  const columns = [
    ["Scope", "text", describeMuteScope],
    ["From", "text", (mute) => formatTime(mute.start)],
    ["Until", "text", (mute) => formatTime(mute.end)],
    ["Comment", "text", (mute) => mute.comment],
    ["", "figure", (mute) => createButton("button.link", "Unmute", () => removeMute(mute))],
  ];
  return createCard("Mutes", null, createTable(columns, mutes), error);
}

function createOverview({ incidents, mutes }) {
  const { current = [], recent = [] } = Object.groupBy(incidents, ({ ended_at }) => (ended_at ? "recent" : "current"));
  return h(
    ".stack",
    h("h2", "Current incidents"),
    current.length ? current.map(createIncidentCard) : h("p.card.note", "There are none."),
    mutes.length > 0 && createMutesCard(mutes),
    recent.length > 0 && [h("h2", "Recent incidents"), recent.map(createIncidentCard)],
  );
}
