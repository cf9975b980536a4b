const PATIENCE = 10_000;

/** Resolves with the answer, or rejects with a message for the operator. */
export async function ask(method, resource, parameters = {}) {
  const url = new URL(`${resource}?${new URLSearchParams(parameters)}`, import.meta.url);
  // `fetch` refuses a URL with a password in it, which the page's own address may have.
  url.username = url.password = '';
  const response = await fetch(url, {
    method,
    headers: { 'X-Requested-With': 'fetch' },
    redirect: 'manual',
    signal: AbortSignal.timeout(PATIENCE),
  }).catch((error) => {
    const isSlow = error.name === 'TimeoutError';
    throw new Error(isSlow ? 'The server did not answer in time.' : 'Cannot reach the server.');
  });
  if (response.type === 'opaqueredirect') throw new Error('Reload the page to sign in again.');
  const body = await response.json().catch(() => undefined);
  if (response.ok && body) return body;
  throw new Error(body?.message ?? `The server answered with status ${response.status}.`);
}

const polls = new Set();
let isFrozen = false;

export function freeze(shouldFreeze) {
  isFrozen = shouldFreeze;
  if (!isFrozen) refreshAll();
}

export const refreshAll = () => Promise.all([...polls].map((refresh) => refresh()));

document.addEventListener('visibilitychange', () => {
  if (!document.hidden && !isFrozen) refreshAll();
});

/**
 * Reads a view again and again, never twice at once, and not while the page is hidden or frozen.
 *
 * @returns a function that reads it now
 */
export function poll({ view, every, parameters = () => ({}), onData, onError }) {
  let timer;
  let latest = 0;

  function tick() {
    if (isFrozen || document.hidden) timer = setTimeout(tick, every);
    else refresh({ isRoutine: true });
  }

  async function refresh({ isRoutine = false } = {}) {
    clearTimeout(timer);
    const turn = ++latest;
    const deliver = await ask('GET', view, parameters()).then(
      (data) => () => onData(data, isRoutine),
      (error) => () => onError(error),
    );
    if (turn !== latest) return;
    timer = setTimeout(tick, every);
    if (!(isRoutine && isFrozen)) deliver();
  }

  polls.add(refresh);
  refresh();
  return refresh;
}
