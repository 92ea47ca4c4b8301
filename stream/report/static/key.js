// Everything about one key, and the list to choose a key from.

/** Buttons that stay the same elements across updates, so that focus and half-made clicks survive. */
class Menu {
  constructor(onSelect) {
    this.element = h(".menu");
    this.buttons = new Map();
    this.onSelect = onSelect;
  }

  /** Items are {id, name, detail, badge, alerting}. */
  show(items, selectedId) {
    const buttons = new Map(items.map((item) => [item.id, this.buttons.get(item.id) ?? h("button")]));
    for (const [id, button] of this.buttons) if (!buttons.has(id)) button.remove();
    this.buttons = buttons;
    items.forEach((item, index) => {
      const button = buttons.get(item.id);
      const badge =
        item.badge > 0 && h(item.alerting ? "span.badge.alerting" : "span.badge", formatInteger(item.badge));
      setChildren(button, h("span.name", elideMiddle(item.shortName ?? item.name)), badge, h("small", item.detail));
      Object.assign(button, {
        title: item.name,
        ariaCurrent: item.id === selectedId,
        onclick: () => this.onSelect(item.id),
      });
      if (this.element.children[index] !== button)
        this.element.insertBefore(button, this.element.children[index] ?? null);
    });
    // On a phone the menu is one line, which scrolls.
    if (selectedId !== this.selectedId && buttons.has(selectedId))
      this.element.scrollLeft = buttons.get(selectedId).offsetLeft - 40;
    this.selectedId = selectedId;
  }
}

function createSearchBox(onInput) {
  const input = Object.assign(h("input"), { type: "search", placeholder: "Find a key", ariaLabel: "Find a key" });
  input.oninput = () => onInput(input.value);
  return input;
}

class KeyPanel {
  constructor() {
    [this.stats, this.history, this.distributions, this.marks] = [h(".stats"), h("div"), h(".trio"), h("div")];
    [this.heading, this.activeAlerts] = [h("h2"), h(".active-alerts")];
    this.toolbar = h(".toolbar"); // for the page to fill
    this.element = h(
      ".stack",
      this.heading,
      this.toolbar,
      this.activeAlerts,
      this.stats,
      this.history,
      this.distributions,
      this.marks,
    );
  }

  /** `fit` has the calibration and the advice, which are those of all the keys together. */
  show(view, fit, scope = "") {
    const estimated = view.points.estimate_low.some((low) => low != null);
    const chartVersion = JSON.stringify([scope, view.key, view.axis, view.measure, estimated]);
    if (chartVersion === this.chartVersion) this.timeline.update(view);
    else setChildren(this.history, (this.timeline = new Timeline(view)).element);
    setChildren(this.heading, view.key).hidden = view.key == null;
    setChildren(this.activeAlerts, view.active?.map(createActiveAlert));
    setChildren(this.stats, createStatistics(view));
    setChildren(
      this.distributions,
      createPosteriorCard(view),
      createPredictiveCard(view),
      createCalibrationCard(view, fit),
    );
    const marks = JSON.stringify([chartVersion, view.marks]);
    if (marks !== this.marksVersion)
      setChildren(
        this.marks,
        createMarkersCard(view, (x) => this.timeline.focusOn(x)),
      );
    [this.chartVersion, this.marksVersion] = [chartVersion, marks];
    releaseCharts();
  }

  /** Call this after taking the panel off the page. */
  clear() {
    this.chartVersion = this.marksVersion = null;
    releaseCharts();
  }
}

function createActiveAlert(alert) {
  const start = [
    alert.started_at != null && `${formatPosition(Math.floor(alert.started_at), "date")} UTC`,
    alert.n != null && formatPosition(alert.n, "event"),
  ].filter(Boolean);
  const details = [alert.severity, start.length && `since ${start.join(", ")}`].filter(Boolean);
  return h("p", h("b", formatAlert(alert)), " ", h("small", details.join(" · ")));
}

function findRow(shape, label) {
  return [...shape.curves.map((curve) => curve.row), ...shape.rows].find((row) => row.label === label);
}

function createStatistics(view) {
  const summary = (name, shape, label, format) => {
    const row = findRow(shape, label);
    if (shape.improper.includes(label)) return createStatistic(name, UNKNOWN, "needs more data");
    return (
      row &&
      createStatistic(
        name,
        format(row.mean, getIntervalWidth(row)),
        `${formatLevel(view.level)}: ${formatRange(row, format)}`,
      )
    );
  };
  const last = view.marks.findLast((mark) => mark.kind === "alert");
  const next = findRow(view.predictive, "predictive");
  const expected = view.binary
    ? createStatistic("Chance that the next is 1", formatPercent(next?.mean))
    : createStatistic("Next value", formatRange(next ?? {}), `with ${formatLevel(view.level)} probability`);
  return [
    createStatistic(
      "Events",
      formatInteger(view.n),
      view.latest == null
        ? null
        : `to ${formatPosition(view.clock === "date" ? Math.floor(view.latest) : view.latest, view.clock)}`,
    ),
    summary(capitalize(view.parameter), view.posterior, "posterior", view.share ? formatPercent : formatNumber),
    view.logarithmic && summary("Geometric mean", view.posterior, "posterior", formatExponentiated),
    next && expected,
    createStatistic(
      "Alerts",
      formatInteger(view.alerts),
      last?.reason && `last: ${formatAlert(last)}`,
      view.alerts ? "alerting" : "plain",
    ),
  ];
}

function createDistributionCard(title, aside, view, label, name, format, ...notes) {
  const shape = view[label];
  const getStyle = (curveLabel) => (curveLabel === "prior" ? { name: "muted", background: true } : { name });
  const absent = !shape.curves.length && !shape.rows.length;
  const emptyMessage = shape.improper.includes(label)
    ? `The ${label} is still improper: it needs more data, or a proper prior.`
    : `The records hold no ${label}.`;
  return createCard(
    title,
    aside,
    createDistributionView(title, shape, getStyle, { format, sharesScale: view.share }),
    (absent || shape.improper.includes(label)) && h("p.empty", emptyMessage),
    h("p.note", notes),
  );
}

function createPosteriorCard(view) {
  const { curves, improper } = view.posterior;
  const legend = curves.map(({ row }) =>
    row.label === "prior"
      ? createLegendItem("dash", "muted", "prior")
      : createLegendItem("area", "posterior", "posterior"),
  );
  const note = improper.includes("prior") && "The prior is improper, so it has no density to draw.";
  const title = curves.length > 1 ? capitalize(view.parameter) : `Posterior of the ${view.parameter}`;
  return createDistributionCard(
    title,
    curves.length > 1 && h(".legends", legend),
    view,
    "posterior",
    "posterior",
    view.share ? formatPercent : formatNumber,
    note,
  );
}

function createPredictiveCard(view) {
  const { curves, rows } = view.predictive;
  const shaded =
    curves.length > 0 && `The darker part holds ${curves[0].discrete ? "at least " : ""}${formatLevel(view.level)}. `;
  const assumption = view.conditional && `It assumes the last event's ${view.conditional} again.`;
  const format =
    rows.length && rows.every((row) => getIntervalWidth(row) == null) && view.share ? formatPercent : formatNumber;
  return createDistributionCard("Next value", null, view, "predictive", "accent", format, shaded, assumption);
}

function createCalibrationCard(view, { calibration, keys }) {
  const cells = view.coverage.map(([level, share]) =>
    h("div", h("b", `${(100 * share).toFixed(1)}%`), h("small", `in ${formatLevel(level)}`)),
  );
  const drawn = calibration?.some((share) => share > 0);
  return createCard(
    "Calibration",
    drawn && keys > 1 && "bars: all keys",
    drawn && createCalibrationChart(calibration),
    cells.length ? h(".coverage", cells) : h("p.empty", "No value has been scored yet."),
    h(
      "p.note",
      drawn && "Level bars mean a good fit. ",
      cells.length > 0 && "Figures are the shares of values inside each predicted interval.",
      cells.length > 0 && view.discrete && " For counts and labels they run high.",
    ),
  );
}

function createCalibrationChart(shares) {
  const even = 1 / shares.length;
  const x = shares.map((_, index) => (index + 0.5) * even);
  const options = {
    height: 106,
    padding: [8, 16, 0, 16],
    scales: { x: { time: false, range: [0, 1] }, y: { range: [0, Math.max(1.6 * even, ...shares)] } },
    axes: [
      createAxis({
        size: 24,
        grid: { show: false },
        splits: [0, 0.25, 0.5, 0.75, 1],
        values: ["0", "25%", "50%", "75%", "100%"],
      }),
      { show: false },
    ],
  };
  return createChart("Where the values fell within their predictives", options, [x, shares], (painter) => {
    painter.drawBars(
      x.map((at, index) => [at, shares[index]]),
      0.84 * even,
      "accent",
      0.55,
    );
    painter.drawLines(
      [
        [
          [0, even],
          [1, even],
        ],
      ],
      "value",
      { width: 1, dash: [4, 4] },
    );
  }).box;
}

function createMarkersCard(view, onSelect) {
  if (!view.marks.length) return null;
  const timed = view.marks.every((mark) => mark.time != null);
  const formatMarkerTime = (mark) => (timed ? formatPosition(mark.time, view.clock) : formatPosition(mark.n, "event"));
  const when = (mark) => Object.assign(h("button.link", formatMarkerTime(mark)), { onclick: () => onSelect(mark.x) });
  const what = (mark) =>
    ({
      alert: createLegendItem("dot", "alert", formatAlert(mark)),
      resolved: createLegendItem("dot", "good", `resolved: ${mark.reason}`),
      changepoint: createLegendItem("dash", "change", "changepoint"),
    })[mark.kind];
  const ofEvent = (cell) => (mark) => (mark.kind === "changepoint" ? "" : cell(mark));
  const columns = [
    ["When", "text", when],
    ["What", "text", what],
    view.measure === "value" && [
      "Value",
      "figure",
      ofEvent((mark) => formatNumber(mark.value, getIntervalWidth(mark))),
    ],
    view.measure === "value" && ["Predicted", "figure", ofEvent((mark) => formatRange(mark))],
    ["Surprise", "figure", ofEvent((mark) => mark.surprise?.toFixed(1) ?? UNKNOWN)],
    timed && ["Event", "figure", (mark) => formatInteger(mark.n)],
  ];
  const listed = view.marks.toSorted((a, b) => b.x - a.x);
  const count = listed.filter((mark) => mark.kind === "alert").length;
  const subtitle = count < view.alerts && `${formatInteger(count)} of ${formatCount(view.alerts, "alert")}`;
  return createCard("Alerts and changepoints", subtitle, createTable(columns.filter(Boolean), listed));
}

const createAdviceBox = (advice) => advice && h("p.advice", advice);

function createTotals({ events, keys, alerts }) {
  return [
    h("span", formatCount(events, "event")),
    keys > 1 && h("span", formatCount(keys, "key")),
    h("span", formatCount(alerts, "alert")),
  ];
}
