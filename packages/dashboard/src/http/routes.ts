import { ForbiddenException, HttpException, HttpStatus } from '@nestjs/common';
import { AsyncConfigurationError } from 'nestjs-async';
import { inCleanContext, type FoldedLog } from 'nestjs-async/internal';
import type { Asset } from '../assets.js';
import type { DashboardRequest, DashboardSettings } from '../dashboard-options.js';
import { Query, type Handler, type Section } from '../sections/section.js';
import type { SharedReads } from '../shared-reads.js';
import { clip, summaryOf } from '../text.js';
import { answerWith, cacheable, json, type Answer } from './answer.js';
import { isCrossSite } from './cross-site.js';

export interface Route {
  readonly method: 'get' | 'post';
  /** Below the dashboard's own path. */
  readonly path: string;
  readonly answer: (request: DashboardRequest) => Answer | Promise<Answer>;
}

const urlOf = (request: DashboardRequest): URL => new URL(request.url, 'http://localhost');

/** Every route of the dashboard, each behind `authorize`. */
export function dashboardRoutes(
  settings: DashboardSettings,
  assets: ReadonlyMap<string, Asset>,
  sections: readonly Section[],
  reads: SharedReads,
  log: FoldedLog,
): Route[] {
  const { title, readOnly } = settings;
  const views = sections.flatMap((section) => Object.entries(section.views));
  const actions = sections.flatMap((section) => Object.entries(section.actions ?? {}));
  const setup = { title, readOnly, views: views.map(([name]) => name) };
  return [
    ...Array.from(assets, ([name, asset]) => fileRoutes(name, asset)).flat(),
    viewRoute('setup', () => setup),
    ...views.map(([name, view]) => viewRoute(name, view)),
    ...actions.map(([name, action]) => actionRoute(name, action, readOnly, reads)),
  ].map((route) => guarded(route, settings, log));
}

function fileRoutes(name: string, asset: Asset): Route[] {
  if (name !== 'index.html') {
    // During a deploy, the page of one release may ask a process of another.
    const answer = (request: DashboardRequest): Answer => {
      const isOurVersion = urlOf(request).searchParams.get('v') === asset.version;
      return isOurVersion ? cacheable(answerWith(asset)) : answerWith(asset);
    };
    return [{ method: 'get', path: `/${name}`, answer }];
  }
  // The page's links are relative, so it works behind a proxy that adds a prefix of its own.
  const answer = (request: DashboardRequest): Answer => {
    const last = urlOf(request).pathname.split('/').at(-1);
    const folder = last ? `${encodeURIComponent(decodeURIComponent(last))}/` : '';
    return answerWith({ ...asset, body: asset.body.replaceAll('="./', `="./${folder}`) });
  };
  return ['', '/'].map((path) => ({ method: 'get', path, answer }));
}

function viewRoute(name: string, view: Handler): Route {
  const answer = async (request: DashboardRequest): Promise<Answer> => {
    if (isCrossSite(request.headers)) {
      throw new ForbiddenException('Another site may not read this data.');
    }
    return json(await view(new Query(urlOf(request).searchParams)));
  };
  return { method: 'get', path: `/${name}`, answer };
}

function actionRoute(name: string, action: Handler, readOnly: boolean, reads: SharedReads): Route {
  const answer = async (request: DashboardRequest): Promise<Answer> => {
    // A form cannot set a header, which covers a browser that does not say where it comes from.
    if (isCrossSite(request.headers) || request.headers['x-requested-with'] === undefined) {
      throw new ForbiddenException(
        "An action must come from the dashboard's own page. " +
          'Behind a proxy, use HTTPS or pass the Host header on.',
      );
    }
    if (readOnly) throw new ForbiddenException('This dashboard is read-only.');
    try {
      return json(await action(new Query(urlOf(request).searchParams)));
    } finally {
      reads.forget();
    }
  };
  return { method: 'post', path: `/${name}`, answer };
}

function guarded(route: Route, { authorize, challenge }: DashboardSettings, log: FoldedLog): Route {
  const answer = async (request: DashboardRequest): Promise<Answer> => {
    if (!(await isAuthorized(authorize, request, log))) return refusal(challenge);
    try {
      // A job that an operator starts is not theirs, so it gets none of their request's context.
      return await inCleanContext(() => route.answer(request));
    } catch (error) {
      if (error instanceof HttpException)
        return json({ message: error.message }, error.getStatus());
      if (error instanceof AsyncConfigurationError) {
        return json({ message: clip(error.message) }, HttpStatus.BAD_REQUEST);
      }
      // A companion's error is news for the operator: the job is gone, or the database is down.
      const status = route.method === 'get' ? HttpStatus.SERVICE_UNAVAILABLE : HttpStatus.CONFLICT;
      return json({ message: summaryOf(error) }, status);
    }
  };
  return { ...route, answer };
}

async function isAuthorized(
  authorize: DashboardSettings['authorize'],
  request: DashboardRequest,
  log: FoldedLog,
): Promise<boolean> {
  try {
    return (await authorize(request)) === true;
  } catch (error) {
    // An HttpException is how Nest code says no. Anything else is a fault that nobody else sees.
    if (!(error instanceof HttpException)) log.error('authorize', 'authorize failed', error);
    return false;
  }
}

function refusal(challenge: string | undefined): Answer {
  const body = { message: 'You are not allowed to use this dashboard.' };
  if (challenge === undefined) return json(body, HttpStatus.FORBIDDEN);
  const answer = json(body, HttpStatus.UNAUTHORIZED);
  return { ...answer, headers: { ...answer.headers, 'WWW-Authenticate': challenge } };
}
