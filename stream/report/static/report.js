// The report of a run: every view is in the page.

const panel = new KeyPanel();
const getKeyId = (view) => view.key ?? "";
const menu = new Menu((key) => pushFragment({ key, zoom: null }));
const search = createSearchBox(showMenu);
const [content, searchNote] = [h("div"), h("p.note")];
const omittedKeyCount = DATA.keys - DATA.views.length;

const getSelectedId = () => readFragment().get("key") ?? getKeyId(DATA.views[0]);

function showMenu() {
  const items = DATA.views
    .filter(({ key }) => formatKey(key).toLowerCase().includes(search.value.toLowerCase()))
    .map((view) => ({
      id: getKeyId(view),
      name: formatKey(view.key),
      detail: formatCount(view.n, "event"),
      badge: view.alerts,
      alerting: true,
    }));
  menu.show(items, getSelectedId());
  setChildren(searchNote, !items.length && `No ${omittedKeyCount > 0 ? "charted " : ""}key matches.`);
}

function showSelection() {
  showMenu();
  const view = DATA.views.find((candidate) => getKeyId(candidate) === getSelectedId());
  if (view) {
    if (!panel.element.isConnected) setChildren(content, panel.element);
    panel.show(view, DATA);
  } else {
    setChildren(content, createNotice(`This report has no chart of the key “${getSelectedId()}”`));
    panel.clear();
  }
}

function createOmittedNote() {
  const alertCount = DATA.alerts - DATA.views.reduce((sum, view) => sum + view.alerts, 0);
  const text = `Not charted: ${formatCount(omittedKeyCount, "more key")}, with ${formatCount(alertCount, "alert")}.`;
  return omittedKeyCount > 0 && h("p.note", text);
}

const sidebar =
  DATA.views.length > 1 &&
  h("nav", h("h3", "Keys"), DATA.views.length > 10 && search, createOmittedNote(), searchNote, menu.element);
document.body.append(
  createPageHeader(DATA.title, DATA.model, createTotals(DATA)),
  h(".layout", sidebar, h("main.stack", createAdviceBox(DATA.advice), content)),
);
if (DATA.views.length) {
  addEventListener("hashchange", showSelection);
  showSelection();
} else {
  setChildren(content, h("p.empty", "There were no events."));
}
