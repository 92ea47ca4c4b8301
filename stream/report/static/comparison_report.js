// The entry point of a comparison's report.

const armCount = h("span", formatCount(DATA.metrics[0].arms.length, "arm"));
document.body.classList.add("narrow");
document.body.append(
  createPageHeader(DATA.title, DATA.model, armCount),
  h(".layout", h("main.stack", renderComparison(DATA))),
);
