// The selection and the zoom are stored in the URL fragment, so that they survive a reload and can be shared.

const readFragment = () => new URLSearchParams(location.hash.slice(1));

/** The current fragment with `changes` applied. A null value removes its parameter, and an array repeats it. */
function formatFragment(changes) {
  const parameters = readFragment();
  for (const [name, value] of Object.entries(changes)) {
    if (value == null) parameters.delete(name);
    else if (Array.isArray(value)) {
      parameters.delete(name);
      for (const item of new Set(value)) parameters.append(name, item);
    } else parameters.set(name, value);
  }
  return `#${parameters}`;
}

/** Add a browser history entry, and fire `hashchange`. */
function pushFragment(changes) {
  location.hash = formatFragment(changes);
}

/** Change the URL without a history entry or an event. */
function replaceFragment(changes) {
  const fragment = formatFragment(changes);
  if (fragment !== (location.hash || "#")) history.replaceState(null, "", fragment);
}

/** The zoomed range as [start, end], or null if there is none for this kind of axis. */
function readZoom(axis) {
  const [zoomAxis, start, end] = (readFragment().get("zoom") ?? "").split("_");
  return zoomAxis === axis && Number.isFinite(end - start) && +start < +end ? [+start, +end] : null;
}

function writeZoom(axis, range) {
  replaceFragment({ zoom: range && [axis, ...range].join("_") });
}
