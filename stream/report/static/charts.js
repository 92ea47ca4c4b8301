// uPlot charts that use the page's colours and follow the width of their container.

const charts = new Map();
const getColor = (name) => getComputedStyle(document.documentElement).getPropertyValue(`--${name}`).trim();
const AXIS_FONT = `11px ${getColor("font")}`;

const resizer = new ResizeObserver((entries) => {
  for (const { target, contentRect } of entries) {
    const plot = charts.get(target);
    if (plot && contentRect.width) plot.setSize({ width: contentRect.width, height: plot.height });
  }
});

matchMedia("(prefers-color-scheme: dark)").addEventListener("change", () => {
  for (const plot of charts.values()) plot.redraw(false, true);
});

/** uPlot finds no ticks for extreme magnitudes, so their scales count in this unit. */
function selectUnit(...numbers) {
  const size = getExponent(Math.max(...numbers.map(Math.abs)) || 1);
  return size < -6 || size > 12 ? 10 ** size : 1;
}

/** A chart whose `paint(painter)` draws within the axes. The series only carry the data. */
function createChart(label, { units = () => [1, 1], ...options }, data, paint) {
  const box = h(".chart");
  box.role = "img";
  box.ariaLabel = label;
  const hooks = { ...options.hooks, draw: [(plot) => paintClipped(plot, units(), paint)] };
  const series = data.map(() => ({ paths: () => null, points: { show: false } }));
  const defaults = { width: 300, padding: [10, 14, 0, 0], legend: { show: false }, cursor: { show: false } };
  const plot = new uPlot({ ...defaults, ...options, series, hooks }, data, box);
  charts.set(box, plot);
  resizer.observe(box);
  return { box, plot };
}

/** Call this after removing charts from the page. */
function releaseCharts() {
  for (const [box, plot] of charts) {
    if (box.isConnected) continue;
    resizer.unobserve(box);
    plot.destroy();
    charts.delete(box);
  }
}

function paintClipped(plot, units, paint) {
  const { ctx, bbox } = plot;
  const margin = 5 * uPlot.pxRatio;
  ctx.save();
  ctx.beginPath();
  ctx.rect(bbox.left - margin, bbox.top - margin, bbox.width + 2 * margin, bbox.height + 2 * margin);
  ctx.clip();
  paint(new CanvasPainter(plot, units));
  ctx.restore();
}

/** Draws in the units of the data. A point is [x, y], and one whose y is null breaks a line. */
class CanvasPainter {
  constructor(plot, units) {
    Object.assign(this, { plot, units, ctx: plot.ctx });
    [this.xRange, this.yRange] = [plot.scales.x, plot.scales.y].map(({ min, max }, i) => [
      min * units[i],
      max * units[i],
    ]);
  }

  toPixels([x, y]) {
    const near = (pixels) => clamp(pixels, -1e6, 1e6); // a canvas drops paths that reach much farther
    return [
      near(this.plot.valToPos(x / this.units[0], "x", true)),
      near(this.plot.valToPos(y / this.units[1], "y", true)),
    ];
  }

  beginPath(name, alpha) {
    Object.assign(this.ctx, { strokeStyle: getColor(name), fillStyle: getColor(name), globalAlpha: alpha });
    this.ctx.beginPath();
  }

  drawLines(runs, name, { width = 1.5, alpha = 1, dash = [], cap = "round" } = {}) {
    this.beginPath(name, alpha);
    Object.assign(this.ctx, { lineWidth: width * uPlot.pxRatio, lineCap: cap, lineJoin: "round" });
    this.ctx.setLineDash(dash.map((length) => length * uPlot.pxRatio));
    for (const run of runs) {
      run.forEach((point, index) => this.ctx[index ? "lineTo" : "moveTo"](...this.toPixels(point)));
    }
    this.ctx.stroke();
  }

  drawAreas(outlines, name, alpha) {
    this.beginPath(name, alpha);
    for (const outline of outlines) {
      outline.forEach((point, index) => this.ctx[index ? "lineTo" : "moveTo"](...this.toPixels(point)));
    }
    this.ctx.fill();
  }

  drawBars(points, width, name, alpha) {
    const corners = ([x, y]) => [
      [x - width / 2, 0],
      [x - width / 2, y],
      [x + width / 2, y],
      [x + width / 2, 0],
    ];
    this.drawAreas(points.map(corners), name, alpha);
  }

  drawDots(points, name, radius, alpha = 1) {
    this.beginPath(name, alpha);
    for (const [x, y] of points.map((point) => this.toPixels(point))) {
      this.ctx.moveTo(x, y);
      this.ctx.arc(x, y, radius * uPlot.pxRatio, 0, 2 * Math.PI);
    }
    this.ctx.fill();
  }

  /** Lines from the bottom of the chart to its top. */
  drawVerticalLines(positions, name, style) {
    this.drawLines(
      positions.map((x) => this.yRange.map((y) => [x, y])),
      name,
      style,
    );
  }
}

/** The maximal runs of `items` that pass `test`. */
function splitRuns(items, test) {
  const runs = [[]];
  for (const item of items) test(item) ? runs.at(-1).push(item) : runs.push([]);
  return runs.filter((run) => run.length);
}

function createAxis(options = {}) {
  const line = { stroke: () => getColor("grid"), width: 1 };
  return { font: AXIS_FONT, stroke: () => getColor("muted"), grid: line, ticks: { show: false }, gap: 6, ...options };
}

/** Labels for ticks `step` apart: 20k rather than 20,000, wherever that loses nothing. */
function createTickFormatter(format = formatNumber, getUnit = () => 1) {
  return (plot, ticks, index, space, step) => {
    [step, ...ticks] = [step, ...ticks].map((tick) => tick * getUnit());
    const largest = Math.max(...ticks.map(Math.abs));
    const power = clamp(Math.floor(getExponent(largest || 1) / 3), 0, 4);
    const suffix =
      format === formatNumber && largest >= 1e4 && largest < 1e15 && step >= 1000 ** power / 100 && " kMBT"[power];
    const multiple = suffix ? 1000 ** power : 1;
    return ticks.map((tick) => format(tick / multiple, step / multiple) + (suffix && tick ? suffix : ""));
  };
}

const createLegendItem = (kind, name, text) =>
  h("span.legend", setStyle(h(`i.${kind}`), { color: `var(--${name})` }), text);
