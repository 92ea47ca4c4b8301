// Distributions, from the points that Python sends: curves, bars, or a row for each component.

/** `getStyle(label)` gives a curve's colour, and whether it is only background. */
function createDensityChart(label, curves, getStyle, { height = 150, format }) {
  const styles = curves.map((curve) => getStyle(curve.row.label));
  const focus = curves.filter((curve, index) => !styles[index].background);
  const top = Math.max(...(focus.length ? focus : curves).map((curve) => curve.top));
  const { x, bars } = curves[0];
  const margin = bars ? 0.6 : 0;
  const [start, end] = [x[0] - margin, x.at(-1) + margin];
  const unit = selectUnit(start, end);
  const space = 26 + 6.5 * format(Math.max(-start, end), 10 * (end - start)).length;
  const ticks = { size: 24, space, grid: { show: false }, values: createTickFormatter(format, () => unit) };
  const options = {
    height,
    padding: [8, 16, 0, 16],
    units: () => [unit, top],
    scales: { x: { time: false, range: [start / unit, end / unit] }, y: { range: [0, 1.04] } },
    axes: [createAxis(bars ? { ...ticks, incrs: [1, 2, 5, 10, 20, 50, 100] } : ticks), { show: false }],
  };
  return createChart(
    label,
    options,
    [
      [0, 1],
      [0, 1],
    ],
    (painter) => {
      curves.forEach((curve, index) => paintCurve(painter, curve, styles[index], top));
      painter.drawLines(
        [
          [
            [start, 0],
            [end, 0],
          ],
        ],
        "edge",
        { width: 1 },
      );
    },
  ).box;
}

function paintCurve(painter, { x, y, bars, row }, { name, background }, top) {
  const points = x.map((at, index) => [at, y[index] ?? 2 * top]); // null is an infinite density
  const inside = points.filter(([at]) => at >= row.low && at <= row.high);
  const under = (run) => (run.length ? [[[run[0][0], 0], ...run, [run.at(-1)[0], 0]]] : []);
  if (background) return painter.drawLines([points], name, { dash: [4, 4] });
  if (bars) {
    painter.drawBars(points, 0.8, name, 0.3);
    return painter.drawBars(inside, 0.8, name, 0.65);
  }
  painter.drawAreas(under(points), name, 0.06);
  painter.drawAreas(under(inside), name, 0.18);
  painter.drawLines([points], name, { width: 1.75 });
}

/** A row's interval and mean, on a scale that takes in zero and all of `peers`. With no interval it is a bar. */
function createIntervalBar(row, peers) {
  const ends = [0, ...peers.flatMap(({ low, mean, high }) => [low, mean, high]).filter((end) => end != null)];
  const [least, most] = [Math.min(...ends), Math.max(...ends)];
  const share = (x) => `${(100 * (x - least)) / (most - least || 1)}%`;
  const [low, high] = getIntervalWidth(row) == null ? [0, row.mean ?? 0] : [row.low, row.high];
  return h(
    ".track",
    setStyle(h("i.zero"), { left: share(0) }),
    setStyle(h("i.stretch"), { left: share(low), right: `calc(100% - ${share(high)})` }),
    row.mean != null && setStyle(h("i.point"), { left: share(row.mean) }),
  );
}

/** Rows that may differ in units, such as coefficients, have `sharesScale` false, and each has its own scale. */
function createIntervalRows(rows, format, nameOf, sharesScale) {
  const lines = rows.map((row) => [
    h(".name", row.label),
    setStyle(createIntervalBar(row, sharesScale ? rows : [row]), { color: `var(--${nameOf(row.label)})` }),
    h(
      ".figure",
      format(row.mean, getIntervalWidth(row)),
      getIntervalWidth(row) != null && h("small", formatRange(row, format)),
    ),
  ]);
  return h(".rows", lines);
}

function createDistributionView(label, shape, getStyle, options) {
  return [
    shape.curves.length > 0 && createDensityChart(label, shape.curves, getStyle, options),
    shape.rows.length > 0 &&
      createIntervalRows(shape.rows, options.format, (row) => getStyle(row).name, options.sharesScale),
    shape.omitted_count > 0 && h("p.note", `And ${formatInteger(shape.omitted_count)} more.`),
  ];
}
