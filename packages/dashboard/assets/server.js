/** An action on many jobs can take minutes. */
const TIMEOUTS = { GET: 10_000, POST: 600_000 };

const signedOut = (message) =>
  Object.assign(new Error(`${message} Reload the page to sign in again.`), { isSignedOut: true });

/** A list is sent as one parameter for each of its items. */
function queryOf(parameters) {
  const pairsOf = ([name, value]) => [value].flat().map((item) => [name, item]);
  return new URLSearchParams(Object.entries(parameters).flatMap(pairsOf));
}

/** Resolves with the answer, or rejects with a message for the operator. */
export async function ask(method, resource, parameters = {}, timeout = TIMEOUTS[method]) {
  const url = new URL(`${resource}?${queryOf(parameters)}`, import.meta.url);
  // `fetch` refuses a URL with a password in it, which the page's own address may have.
  url.username = url.password = '';
  const response = await fetch(url, {
    method,
    headers: { 'X-Requested-With': 'fetch' },
    redirect: 'manual',
    signal: AbortSignal.timeout(timeout),
  }).catch((error) => {
    const isSlow = error.name === 'TimeoutError';
    throw new Error(isSlow ? 'The server did not answer in time.' : 'Cannot reach the server.');
  });
  const body = await response.json().catch(() => undefined);
  if (response.ok && body) return body;
  // The application's middleware, or a proxy, has answered with its login page.
  const isLoginPage = response.ok && response.headers.get('Content-Type')?.includes('html');
  if (response.type === 'opaqueredirect' || isLoginPage) throw signedOut('Your session has ended.');
  // An action may be refused to someone who is signed in, and may only look.
  if (response.status === 401 || (response.status === 403 && method === 'GET')) {
    throw signedOut('You are not allowed to use this dashboard, or your session has ended.');
  }
  const message = body?.message ?? `The server answered with status ${response.status}.`;
  throw Object.assign(new Error(message), { status: response.status });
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
 * Reads again and again until `signal` aborts: never twice at once, and not while the page is
 * hidden or frozen. A read is routine unless the operator has caused it.
 *
 * @returns a function that reads now
 */
export function poll({ read, every, signal, onData, onError }) {
  let timer;
  let latest = 0;

  function tick() {
    if (isFrozen || document.hidden) timer = setTimeout(tick, every);
    else refresh({ isRoutine: true });
  }

  async function refresh({ isRoutine = false } = {}) {
    clearTimeout(timer);
    const turn = ++latest;
    const deliver = await read().then(
      (data) => () => onData(data, isRoutine),
      (error) => () => onError(error),
    );
    if (turn !== latest || signal?.aborted) return;
    timer = setTimeout(tick, every);
    if (!(isRoutine && isFrozen)) deliver();
  }

  polls.add(refresh);
  signal?.addEventListener('abort', () => {
    clearTimeout(timer);
    polls.delete(refresh);
  });
  refresh();
  return refresh;
}
