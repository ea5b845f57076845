// Keeps the page current. The server renders it, so nothing here turns text into markup.

/** @returns {Promise<void>} */
async function refresh() {
  // Replacing the page would undo a selection that somebody is about to copy.
  if (document.hidden || !document.getSelection().isCollapsed) return;
  const response = await fetch(location.pathname, { signal: AbortSignal.timeout(10_000) });
  const fresh = new DOMParser().parseFromString(await response.text(), "text/html").querySelector("main");
  if (!fresh) throw new Error(response.statusText);
  document.querySelector("main").replaceWith(fresh);
}

/** @returns {Promise<void>} */
async function keepRefreshing() {
  document.getElementById("stale").hidden = await refresh().then(() => true, () => false);
  setTimeout(keepRefreshing, 2000);
}

setTimeout(keepRefreshing, 2000);
