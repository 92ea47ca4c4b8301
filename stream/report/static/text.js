// Elements, numbers and times. Strings become text nodes here, and markup nowhere.

const DATA = JSON.parse(document.getElementById("data").textContent);
const UNKNOWN = "–";

/** `h("p.note", "text", child)`. Children may be nested in arrays, and false or null ones are left out. */
function h(selector, ...children) {
  const [tag, ...classes] = selector.split(".");
  const element = document.createElement(tag || "div");
  element.classList.add(...classes);
  return setChildren(element, ...children);
}

function setChildren(element, ...children) {
  element.replaceChildren(...children.flat(Infinity).filter((child) => child != null && child !== false));
  return element;
}

/** Like `setChildren`, but keeps children that look the same, and with them the focus, a selection or a click. */
function updateChildren(element, ...children) {
  const updated = setChildren(element.cloneNode(), ...children);
  if (!updated.isEqualNode(element)) element.replaceChildren(...updated.childNodes);
}

function setStyle(element, properties) {
  for (const [name, value] of Object.entries(properties)) element.style.setProperty(name, value);
  return element;
}

function createCard(title, aside, ...body) {
  return h("section.card", h("header", h("h3", title), h(".aside", aside)), ...body);
}

function createStatistic(label, value, detail, tone = "plain") {
  return h(`.stat.${tone}`, h(".label", label), h(".value", value), detail != null && h(".detail", detail));
}

/** Columns are [heading, class, cell of a row]. */
function createTable(columns, rows) {
  const headings = columns.map(([heading, className]) => h(`th.${className}`, heading));
  const createCell = (row, [, className, getContent], index) => {
    const cell = h(`td.${className}`, getContent(row));
    cell.dataset.heading = headings[index].textContent; // shown on narrow screens, which have no header row
    return cell;
  };
  const createRow = (row) => h("tr", ...columns.map((column, index) => createCell(row, column, index)));
  return h(".scroll", h("table", h("thead", h("tr", headings)), h("tbody", rows.map(createRow))));
}

const createButton = (selector, text, onclick) => Object.assign(h(selector, text), { type: "button", onclick });
const createNotice = (heading, text) => h(".card.notice", h("h2", heading), text && h("p.note", text));

function createPageHeader(title, subtitle, ...aside) {
  return h("header.masthead", h(".titles", h("h1", title), subtitle && h("p", subtitle)), h(".totals", aside));
}

const formatInteger = (count) => (count == null ? UNKNOWN : count.toLocaleString("en-US"));
const formatCount = (count, noun) => `${formatInteger(count)} ${noun}${count === 1 ? "" : "s"}`;
const formatKey = (key) => key ?? "(no key)";
const formatLabels = (labels) => Object.entries(labels ?? {}).map(([name, value]) => `${name}=${value}`);
const elideMiddle = (text) => (text.length > 120 ? `${text.slice(0, 50)}…${text.slice(-60)}`.toWellFormed() : text);
const formatAlert = ({ reason, label }) => (reason ?? "alert") + (label == null ? "" : `: “${label}”`);
const getExponent = (x) => Math.floor(Math.log10(Math.abs(x)));
const clamp = (x, low, high) => Math.min(Math.max(x, low), high);
const capitalize = (text) => text[0].toUpperCase() + text.slice(1);

const MAX_UNABBREVIATED_LENGTH = 48;

/** Replace by "…" the labels that all of the series keys in `keys` share, in those that are long. */
function abbreviateSeriesKeys(keys) {
  const parsed = keys.map((key) => key.match(/^([^{]*)\{(.*)\}$/s));
  const pairs = parsed.map((match) => match?.[2].match(/[^,][^=]*="(?:[^"\\]|\\.)*"/gs) ?? []);
  const isShared = (pair) => pairs.every((others) => others.includes(pair));
  return keys.map((key, index) => {
    const distinct = pairs[index].filter((pair) => !isShared(pair));
    if (key.length <= MAX_UNABBREVIATED_LENGTH || [0, pairs[index].length].includes(distinct.length)) return key;
    return `${parsed[index][1]}{${distinct.join(", ")}, …}`;
  });
}

/** Four significant digits or, given the width of an interval around it, enough to resolve that. */
function formatNumber(x, width) {
  if (x == null) return UNKNOWN;
  if (x === 0) return "0";
  const size = getExponent(x);
  const digits = clamp(width > 0 ? size - getExponent(width) + 3 : 4, 3, 15);
  const text =
    size < -5 || size > 14
      ? x.toExponential(digits - 1).replace(/\.?0*e\+?/, "e")
      : x.toLocaleString("en-US", { maximumSignificantDigits: Math.max(digits, size + 1) });
  return text.replaceAll("-", "−");
}

const formatPercent = (x, width) => (x == null ? UNKNOWN : `${formatNumber(100 * x, 100 * (width ?? Math.abs(x)))}%`);
/** A mean logarithm in the data's units. */
const formatExponentiated = (x, width) => (x == null ? UNKNOWN : formatNumber(Math.exp(x), Math.exp(x) * width));
const formatLevel = (level) => formatPercent(level, 1 - level);

/** An estimate never claims certainty. */
function formatProbability(p) {
  return p == null ? UNKNOWN : p > 0.999 ? "> 99.9%" : p < 0.001 ? "< 0.1%" : `${(100 * p).toFixed(1)}%`;
}

const getIntervalWidth = ({ low, high }) => (low == null || high == null ? undefined : high - low);

function formatRange(ends, format = formatNumber) {
  if (ends.low == null && ends.high == null) return UNKNOWN;
  return `${format(ends.low, getIntervalWidth(ends))} to ${format(ends.high, getIntervalWidth(ends))}`;
}

/** A position on a timeline's x axis. */
function formatPosition(x, axis) {
  if (x == null) return UNKNOWN;
  if (axis === "event") return `event ${formatInteger(x)}`;
  if (axis === "time") return String(+x.toPrecision(12));
  return new Date(Math.round(x * 1000))
    .toISOString()
    .replace("T", " ")
    .replace(/(:00)?\.000Z|Z/, "");
}
