// A key's history: the values over the band predicted before each, and the estimate after each.

const MAX_LARGE_MARKERS = 30; // more alerts than this are drawn small, and without a line each

const DATE_TICKS = [
  // [from this step, the label, and what is added below it where the year, month, day, ... changes]
  [365 * 86400, "{YYYY}", null, null, null, null, null, null, 1],
  [28 * 86400, "{MMM}", "\n{YYYY}", null, null, null, null, null, 1],
  [86400, "{D} {MMM}", "\n{YYYY}", null, null, null, null, null, 1],
  [60, "{HH}:{mm}", "\n{D} {MMM} {YYYY}", null, "\n{D} {MMM}", null, null, null, 1],
  [1, "{HH}:{mm}:{ss}", "\n{D} {MMM} {YYYY}", null, "\n{D} {MMM}", null, null, null, 1],
  [0.001, "{mm}:{ss}.{fff}", "\n{D} {MMM} {HH}h", null, "\n{D} {MMM} {HH}h", null, null, null, 1],
];

function createTimeAxis(kind) {
  const options = { grid: { show: false }, ticks: { stroke: () => getColor("edge"), width: 1, size: 4 }, gap: 3 };
  if (kind === "date") return createAxis({ ...options, size: 38, space: 76, values: DATE_TICKS });
  const filterIntegers = (plot, ticks) => ticks.map((tick) => (Number.isInteger(tick) ? tick : null));
  const counts = (plot, ticks, ...rest) =>
    createTickFormatter()(plot, ticks, ...rest).map((label, index) => (ticks[index] == null ? null : label));
  const plain = (plot, ticks) => ticks.map((tick) => formatPosition(tick, kind));
  const labels = kind === "event" ? { filter: filterIntegers, values: counts } : { values: plain };
  return createAxis({ ...options, size: 26, space: 80, ...labels });
}

const sortNonNull = (numbers) => numbers.filter((x) => x != null).sort((a, b) => a - b);

/** A range that covers all `requiredValues`, and the band except its widest 4%, such as the first intervals. */
function computeYRange(requiredValues, lows, highs) {
  [requiredValues, lows, highs] = [requiredValues, lows, highs].map(sortNonNull);
  const trim = Math.ceil((lows.length - 1) / 25);
  const ends = sortNonNull([requiredValues[0], requiredValues.at(-1), lows[trim], highs.at(-1 - trim)]);
  if (!ends.length) return [0, 1];
  const margin = 0.06 * (ends.at(-1) - ends[0]) || 0.1 * Math.abs(ends[0]) || 1;
  return [ends[0] - margin, ends.at(-1) + margin];
}

/** The ends of the strokes that are far longer than most, which a thin line alone would leave faint. */
function findLongStrokeEnds(strokes) {
  const length = ([[, least], [, most]]) => most - least;
  const typicalLength = sortNonNull(strokes.map(length))[Math.floor(0.9 * strokes.length)];
  return strokes.filter((stroke) => length(stroke) > 1.5 * typicalLength).flat();
}

/** Two charts on one axis. They outlive updates, so that zoom and hover do too. */
class Timeline {
  constructor(view) {
    this.zoom = null;
    this.setView(view);
    this.reset = h("button.link", "Show all");
    this.reset.onclick = () => this.zoomTo(null);
    this.legend = h(".legends");
    this.notes = h("p.note");
    const isValue = view.measure === "value";
    this.panels = [this.createPanel("values", view.binary ? 130 : 260, formatNumber)];
    const values = createCard(
      isValue ? `Values${view.quantity ? ` of ${view.quantity}` : ""}` : "Surprise",
      [this.legend, this.reset],
      this.panels[0].box,
      this.notes,
    );
    this.element = h(".stack", values);
    if (view.points.estimate_low.some((low) => low != null)) {
      this.panels.push(
        this.createPanel("estimate", view.binary ? 240 : 150, view.share ? formatPercent : formatNumber),
      );
      const legend = [
        createLegendItem("line", "posterior", "posterior mean"),
        createLegendItem("area", "posterior", `${formatLevel(view.level)} interval`),
      ];
      this.element.append(createCard(`Estimated ${view.parameter}`, h(".legends", legend), this.panels[1].box));
    }
    this.update(view);
  }

  setView(view) {
    const {
      x,
      least,
      most = least,
      mean = least,
      count,
      low,
      high,
      estimate,
      estimate_low,
      estimate_high,
    } = view.points;
    this.view = view;
    this.bucketed = count != null;
    this.points = x.map((at, i) => ({
      x: at,
      count: count?.[i] ?? 1,
      values: { least: least[i], most: most[i], mean: mean[i], low: low[i], high: high[i] },
      estimate: { mean: estimate[i], low: estimate_low[i], high: estimate_high[i] },
    }));
    this.marks = (kind) => view.marks.filter((mark) => mark.kind === kind && mark.x != null);
  }

  update(view) {
    this.setView(view);
    const band = view.measure === "value" ? "predicted" : "usual";
    const fanLevels = view.fan?.bands.map((fanBand) => formatLevel(fanBand.level)).reverse();
    const widest = Math.max(...this.points.map((point) => point.count));
    setChildren(
      this.legend,
      this.bucketed
        ? [createLegendItem("area", "value", "least to greatest"), createLegendItem("line", "value", "mean")]
        : createLegendItem("dot", "value", view.measure),
      createLegendItem("area", "accent", `${formatLevel(view.level)} ${band}`),
      view.fan && createLegendItem("area", "posterior", `forecast: ${fanLevels.join(", ")}`),
      view.alerts > 0 && createLegendItem("dot", "alert", "alert"),
      this.marks("changepoint").length > 0 && createLegendItem("dash", "change", "changepoint"),
    );
    setChildren(
      this.notes,
      this.points.every((point) => point.values.least == null) && "The records hold nothing to draw here yet. ",
      view.measure !== "value" && "Surprise is −log₁₀ of the chance of an outcome as unusual as the one seen. ",
      this.bucketed && `Each stroke spans up to ${formatInteger(widest)} events, and the band is their average. `,
      view.first > 1 && `The history starts at event ${formatInteger(view.first)}. `,
      view.borrowed &&
        `Each band assumes the ${view.conditional ?? "trials, exposure, sd or features, if any,"} of the event before. `,
      view.axis === "date" && "Times are UTC. ",
      view.axis === "event" && "The axis counts events. ",
      h("span.hint", "Drag to zoom."),
    );
    this.redraw();
  }

  zoomTo(range) {
    writeZoom(this.view.axis, range);
    this.redraw();
  }

  redraw() {
    this.zoom = readZoom(this.view.axis);
    this.reset.hidden = !this.zoom;
    const { x } = this.view.points;
    for (const { plot } of this.panels) plot.setData([x, x]);
  }

  /** Zoom in on the points around one position. */
  focusOn(x) {
    const index = Math.max(
      this.points.findLastIndex((point) => point.x <= x),
      0,
    );
    const [start, end] = [-40, 40].map((step) => this.points[clamp(index + step, 0, this.points.length - 1)].x);
    if (start < end) this.zoomTo([start, Math.max(end, x)]);
    this.element.scrollIntoView({ behavior: "smooth", block: "nearest" });
  }

  getXRange() {
    const positions = sortNonNull([
      this.points[0]?.x,
      this.points.at(-1)?.x,
      this.view.fan?.x.at(-1),
      ...this.marks("alert").map((mark) => mark.x),
    ]);
    const [start = 0, end = 0] = this.zoom ?? [positions[0], positions.at(-1)];
    return start < end ? [start, end] : [start - 1, end + 1];
  }

  /** The points in view, and one more on each side so that lines reach the edges. */
  getVisiblePoints() {
    const [start, end] = this.getXRange();
    return this.points.filter((_, i, all) => !(all[i + 1]?.x < start) && !(all[i - 1]?.x > end));
  }

  getYRange(part) {
    const points = this.getVisiblePoints().map((point) => point[part]);
    const afterWarmup = this.zoom ? points : points.slice(points.length > 8 ? Math.ceil(points.length / 50) : 0); // the first estimates swing widely
    const requiredValues =
      part === "values" ? points.flatMap((point) => [point.least, point.most]) : afterWarmup.map((point) => point.mean);
    if (part === "values") requiredValues.push(...this.getVisibleFanValues());
    return computeYRange(
      requiredValues,
      points.map((point) => point.low),
      points.map((point) => point.high),
    );
  }

  /** The ends of the forecast's narrowest band, within view. The wider bands may be cut off. */
  getVisibleFanValues() {
    const { fan } = this.view;
    if (!fan) return [];
    const [start, end] = this.getXRange();
    const { low, high } = fan.bands.at(-1);
    return fan.x.flatMap((x, i) => (x >= start && x <= end ? [low[i], high[i]] : []));
  }

  paintFan(painter) {
    const { x, median, bands } = this.view.fan;
    const getPath = (values) => values.map((value, i) => [x[i], value]).filter(([, value]) => value != null);
    for (const { low, high } of bands) {
      painter.drawAreas([[...getPath(low), ...getPath(high).reverse()]], "posterior", 0.16);
    }
    painter.drawLines([getPath(median)], "posterior");
  }

  createPanel(part, height, format) {
    const tip = h(".tip");
    tip.hidden = true;
    const getAxisSize = (plot, labels) =>
      Math.max(54, 14 + 6.6 * Math.max(0, ...(labels ?? []).map((label) => label?.length ?? 0)));
    let unit = 1;
    const getScaledRange = () => {
      const ends = this.getYRange(part);
      unit = selectUnit(...ends);
      return ends.map((end) => end / unit);
    };
    const options = {
      height,
      units: () => [1, unit],
      tzDate: (seconds) => uPlot.tzDate(new Date(seconds * 1000), "Etc/UTC"),
      scales: { x: { time: this.view.axis === "date", range: () => this.getXRange() }, y: { range: getScaledRange } },
      axes: [
        createTimeAxis(this.view.axis),
        createAxis({ size: getAxisSize, space: 34, values: createTickFormatter(format, () => unit) }),
      ],
      cursor: {
        y: false,
        points: { show: false },
        drag: { x: true, y: false, setScale: false, dist: 6 },
        bind: { dblclick: () => () => this.zoomTo(null) },
      },
      hooks: {
        setSelect: [(plot) => this.handleSelection(plot)],
        setCursor: [(plot) => this.handleCursor(plot, tip, part, format)],
      },
    };
    const { x } = this.view.points;
    const label = part === "values" ? "The values over the predicted band" : "The estimate over time";
    const panel = createChart(label, options, [x, x], (painter) => this.paint(painter, part));
    panel.plot.over.append(tip);
    return panel;
  }

  handleSelection(plot) {
    const { left, width } = plot.select;
    plot.setSelect({ width: 0, height: 0 }, false);
    if (width > 0) this.zoomTo([plot.posToVal(left, "x"), plot.posToVal(left + width, "x")]);
  }

  handleCursor(plot, tip, part, format) {
    const { idx, left } = plot.cursor;
    const point = this.points[idx];
    tip.hidden = !point;
    if (!point) return;
    const summary = point[part];
    const nearbyAlert = this.marks("alert").find((mark) => Math.abs(plot.valToPos(mark.x, "x") - left) < 6);
    const valueText =
      point.count > 1
        ? `${formatRange({ low: summary.least, high: summary.most })} in ${formatInteger(point.count)} events`
        : formatNumber(summary.least, getIntervalWidth(summary));
    setChildren(
      tip,
      h("small", formatPosition(point.x, this.view.axis)),
      h("b", part === "values" ? valueText : format(summary.mean, getIntervalWidth(summary))),
      getIntervalWidth(summary) != null &&
        h("span", `${formatLevel(this.view.level)}: ${formatRange(summary, format)}`),
      nearbyAlert && h("span.alerting", formatAlert(nearbyAlert)),
    );
    const flipped = left > plot.over.clientWidth / 2;
    setStyle(tip, { left: `${left}px`, translate: flipped ? "calc(-100% - 10px)" : "10px" });
  }

  paint(painter, part) {
    const points = this.getVisiblePoints().map((point) => ({ x: point.x, ...point[part] }));
    const getPath = (run, name) => run.map((point) => [point.x, point[name]]);
    const banded = splitRuns(points, (point) => getIntervalWidth(point) != null);
    const band = banded.map((run) => [...getPath(run, "low"), ...getPath(run, "high").reverse()]);
    const means = splitRuns(points, (point) => point.mean != null).map((run) => getPath(run, "mean"));
    const spacing = painter.plot.bbox.width / uPlot.pxRatio / points.length;
    if (part === "estimate") {
      painter.drawAreas(band, "posterior", 0.18);
      painter.drawLines(means, "posterior");
    } else if (this.bucketed) {
      const strokes = points
        .filter((point) => point.least != null)
        .map((point) => [
          [point.x, point.least],
          [point.x, point.most],
        ]);
      painter.drawLines(strokes, "value", { width: clamp(0.7 * spacing, 1.2, 4), alpha: 0.38 });
      painter.drawDots(findLongStrokeEnds(strokes), "value", 1.8, 0.85);
      painter.drawAreas(band, "accent", 0.3);
      painter.drawLines(means, "value", { width: 1, alpha: 0.85 });
    } else {
      painter.drawAreas(band, "accent", 0.2);
      if (!this.view.binary) painter.drawLines(means, "value", { width: 1, alpha: 0.2 });
      painter.drawDots(means.flat(), "value", clamp(0.45 * spacing, 1.15, 2.8), 0.8);
    }
    if (part === "values" && this.view.fan) this.paintFan(painter);
    painter.drawVerticalLines(
      this.marks("changepoint").map((mark) => mark.x),
      "change",
      { dash: [5, 4] },
    );
    const [min, max] = painter.xRange;
    const alerts = this.marks("alert").filter((mark) => mark.x >= min && mark.x <= max);
    const isDense = alerts.length > MAX_LARGE_MARKERS;
    const ruled = alerts.filter((mark) => !isDense || mark.value == null);
    painter.drawVerticalLines(
      ruled.map((mark) => mark.x),
      "alert",
      { width: 1, alpha: 0.35 },
    );
    if (part === "estimate") return;
    const flagged = alerts.filter((mark) => mark.value != null).map((mark) => [mark.x, mark.value]);
    if (!isDense) painter.drawDots(flagged, "card", 5.5);
    painter.drawDots(flagged, "alert", isDense ? 2.5 : 4);
  }
}
