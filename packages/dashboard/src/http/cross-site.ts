import type { IncomingHttpHeaders } from 'node:http';

/**
 * Whether a browser sent the request for a page of another origin. It goes by headers that a script
 * cannot set, so it holds even if the application's CORS settings let every origin in.
 */
export function isCrossSite(headers: IncomingHttpHeaders): boolean {
  const site = headers['sec-fetch-site'];
  if (site !== undefined) return site !== 'same-origin' && site !== 'none';
  // Browsers leave Sec-Fetch-Site out over plain HTTP, other than to localhost.
  const { origin, host = headers[':authority'] } = headers;
  if (origin === undefined) return false;
  return !URL.canParse(origin) || new URL(origin).host !== host;
}
