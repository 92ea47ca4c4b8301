// The cards of a comparison, shared by its report and the dashboard.

const DECISION_COLORS = { better: "good", worse: "alert", equivalent: "accent", inconclusive: "muted" };

const withSign = (format) => (x, width) => (x > 0 ? "+" : "") + format(x, width);
const formatPoints = (x, width) => (x == null ? UNKNOWN : `${formatNumber(100 * x, 100 * (width ?? x))} pp`);

/** Returns the elements for the result of `build_comparison_view`. */
function renderComparison({ metrics }) {
  return metrics.map((metric) => new MetricCards(metric).render());
}

class MetricCards {
  constructor(metric) {
    this.metric = metric;
    this.formatValue = metric.is_proportion ? formatPercent : formatNumber;
    this.formatDifference = metric.is_proportion ? formatPoints : formatNumber;
    this.drawnKeys = metric.posteriors.curves.map((curve) => curve.row.label);
    this.coloredKeys = this.drawnKeys.filter((key) => key !== metric.baseline);
  }

  getColor = (key) => (this.coloredKeys.includes(key) ? `series-${this.coloredKeys.indexOf(key)}` : "muted");

  formatLoss({ expected_loss: loss, estimate }) {
    return loss != null && loss < 1e-6 * getIntervalWidth(estimate) ? "≈ 0" : this.formatDifference(loss);
  }

  render() {
    const verdict = h("p.verdict", this.metric.verdict);
    return [verdict, this.renderHeadlines(), this.renderArms(), this.renderChanges(), this.renderPosteriors()];
  }

  renderHeadlines() {
    const { arms, level, misfit } = this.metric;
    const leader = !misfit && arms.find((arm) => arm.key === this.metric.leader);
    const { e_value: eValue, sample_ratio: ratio } = arms[0] ?? {};
    const ratioDetail = ratio && `sample-ratio check, p = ${formatNumber(ratio.p_value, 10 * ratio.p_value)}`;
    return h(
      ".stats",
      leader &&
        createStatistic(
          `Chance that ${leader.key} is best`,
          formatProbability(leader.prob_best),
          "for a sample size fixed in advance",
        ),
      leader && createStatistic("Expected loss", this.formatLoss(leader), `if ${leader.key} is chosen`),
      eValue != null &&
        createStatistic(
          "E-value",
          eValue > 1e6 ? "> 1,000,000" : formatNumber(eValue, eValue),
          `from ${formatNumber(1 / (1 - level))}, some arms differ`,
        ),
      ratio &&
        createStatistic(
          "Traffic split",
          ratio.mismatch ? "Mismatch" : "As intended",
          ratioDetail,
          ratio.mismatch ? "alerting" : "plain",
        ),
    );
  }

  renderArms() {
    const { arms, level, notes, is_proportion: isProportion } = this.metric;
    const formatTraffic = ({ sample_ratio: ratio }) =>
      `${formatPercent(ratio.observed)} (${formatPercent(ratio.expected)})`;
    const columns = [
      ["Arm", "text", (arm) => createLegendItem("area", this.getColor(arm.key), arm.key)],
      [
        "Decision",
        "text",
        ({ decision }) => (decision ? createLegendItem("dot", DECISION_COLORS[decision], decision) : "baseline"),
      ],
      ["Events", "figure", (arm) => formatInteger(arm.n)],
      arms[0]?.sample_ratio && ["Traffic (intended)", "figure", formatTraffic],
      ["Estimate", "figure", ({ estimate }) => this.formatValue(estimate?.median, getIntervalWidth(estimate ?? {}))],
      [`${formatLevel(level)} interval`, "figure", ({ estimate }) => formatRange(estimate ?? {}, this.formatValue)],
      ["Chance best", "figure", (arm) => formatProbability(arm.prob_best)],
      ["Expected loss", "figure", (arm) => this.formatLoss(arm)],
    ];
    const explanation = h(
      "p.note",
      "Decisions hold however often you look. The expected loss is an arm's expected shortfall from the best one.",
      isProportion && " pp stands for percentage points.",
    );
    const noteElements = notes.map((note) => h("p.note", `${capitalize(note)}.`));
    return createCard("Arms", null, createTable(columns.filter(Boolean), arms), explanation, noteElements);
  }

  /** The lifts over the baseline or, where a ratio is undefined, the differences. */
  renderChanges() {
    const { baseline, level, misfit } = this.metric;
    const arms = this.metric.arms.filter((arm) => arm.difference && this.drawnKeys.includes(arm.key));
    if (misfit || !arms.length) return null;
    const isBounded = (field) => arms.every((arm) => getIntervalWidth(arm[field] ?? {}) != null);
    const boundsField = ["anytime_lift", "anytime_difference", "lift", "difference"].find(
      (field) => isBounded(field) && isBounded(field.replace("anytime_", "")),
    );
    const field = boundsField.replace("anytime_", "");
    const rows = arms.map((arm) => ({ ...arm[boundsField], label: arm.key, mean: arm[field].median }));
    const intervalKind =
      field === boundsField ? "credible interval, for a fixed sample size" : "anytime-valid interval";
    return createCard(
      field === "lift" ? `Lift over ${baseline}` : `Difference from ${baseline}`,
      null,
      createIntervalRows(rows, withSign(field === "lift" ? formatPercent : this.formatDifference), this.getColor, true),
      h("p.note", `The estimate and its ${formatLevel(level)} ${intervalKind}. The vertical line is no change.`),
    );
  }

  renderPosteriors() {
    const { arms, level, posteriors, quantity } = this.metric;
    const legend = h(
      ".legends",
      this.drawnKeys.map((key) => createLegendItem("area", this.getColor(key), key)),
    );
    const isTruncated = this.drawnKeys.length > 0 && this.drawnKeys.length + posteriors.improper.length < arms.length;
    const options = { height: 220, format: this.formatValue, sharesScale: true };
    return createCard(
      `Posteriors of the ${quantity}`,
      legend,
      createDistributionView("The posterior of each arm", posteriors, (key) => ({ name: this.getColor(key) }), options),
      h(
        "p.note",
        this.drawnKeys.length > 0 && `The darker part of each holds ${formatLevel(level)}. `,
        isTruncated && "Only the baseline and the leading arms are drawn. ",
        posteriors.improper.length > 0 && `Improper, so not drawn: ${posteriors.improper.join(", ")}.`,
      ),
    );
  }
}
