// The dashboard's comparison of a stream's keys. Its options are kept in the address.

const MIN_COMPARISON_INTERVAL_MILLISECONDS = 2000;

class ComparisonPanel {
  constructor() {
    const createSelect = (choices) =>
      h(
        "select",
        Object.entries(choices).map(([value, label]) => Object.assign(h("option", label), { value })),
      );
    const createInput = (placeholder) => Object.assign(h("input"), { placeholder, spellcheck: false });
    this.inputs = {
      best: createSelect({ "": "Higher", low: "Lower" }),
      statistic: createInput("mean, median, p99"),
      margin: createInput("such as 2%"),
      baseline: createInput("a key"),
      use_model: createSelect({ "": "The stream's", false: "None" }),
    };
    const labels = {
      best: "Better",
      statistic: "Statistic",
      margin: "Margin",
      baseline: "Baseline",
      use_model: "Model",
    };
    const fields = Object.entries(this.inputs).map(([name, input]) =>
      h("label", h("span.label", labels[name]), Object.assign(input, { name, onchange: () => this.applyOptions() })),
    );
    this.result = h(".stack");
    this.element = h(".stack", h("h2", "Comparison of keys"), h(".card.controls", fields), this.result);
  }

  static get isSelected() {
    return readFragment().get("view") === "compare";
  }

  /** Call it whenever the stream changes. Requests are throttled, because a comparison can take seconds. */
  show(streamName) {
    if (location.hash !== this.hash) {
      const options = readFragment();
      for (const [name, input] of Object.entries(this.inputs)) input.value = options.get(name) ?? "";
      this.streamName = streamName;
      setChildren(this.result, h("p.empty", "Comparing…"));
      this.applyOptions();
    } else if (this.request) {
      this.isStale = true;
    } else {
      this.refresh();
    }
  }

  applyOptions() {
    const options = Object.entries(this.inputs).map(([name, input]) => [name, input.value.trim()]);
    this.query = new URLSearchParams(options.filter(([, value]) => value));
    const address = new URLSearchParams([["stream", this.streamName], ["view", "compare"], ...this.query]);
    history.replaceState(null, "", `#${address}`);
    this.hash = location.hash;
    this.refresh();
  }

  async refresh() {
    const request = (this.request = Symbol());
    const startTime = performance.now();
    this.isStale = false;
    let elements;
    try {
      const response = await fetch(`dashboard/streams/${encodeURIComponent(this.streamName)}/comparison?${this.query}`);
      const body = await response.json();
      elements = body.metrics ? renderComparison(body) : h("p.advice", `${capitalize(body.detail)}.`);
    } catch (error) {
      elements = h("p.advice", `The comparison could not be loaded: ${error.message}`);
      this.isStale = true;
    }
    if (request !== this.request) return; // the options have changed meanwhile
    setChildren(this.result, elements);
    releaseCharts();
    const delay = Math.max(MIN_COMPARISON_INTERVAL_MILLISECONDS, 4 * (performance.now() - startTime));
    await new Promise((resolve) => setTimeout(resolve, delay));
    if (request !== this.request) return;
    this.request = null;
    if (this.isStale && this.element.isConnected) this.refresh();
  }
}
