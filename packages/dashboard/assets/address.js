// The page and its filter are in the URL's fragment, such as `#/jobs?state=dead`. So they survive a
// reload and can be shared, and the server needs only one route for the page.

export function currentAddress() {
  const [, page, query] = /^#?\/?([^?]*)\??(.*)$/s.exec(location.hash);
  return { page, parameters: Object.fromEntries(new URLSearchParams(query)) };
}

/** Keeps a value with this entry of the browser's history, so that Back finds it again. */
export function remember(name, value) {
  history.replaceState({ ...history.state, [name]: value }, '');
}

export const recall = (name) => history.state?.[name];

export function linkTo(page, parameters = {}) {
  const query = new URLSearchParams(Object.entries(parameters).filter(([, value]) => value));
  return `#/${page}${String(query) && '?'}${query}`;
}
