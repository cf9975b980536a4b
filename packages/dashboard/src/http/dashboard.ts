import {
  ConflictException,
  ForbiddenException,
  HttpException,
  HttpStatus,
  NotFoundException,
  ServiceUnavailableException,
} from '@nestjs/common';
import { logError, messageOf } from 'nestjs-async/extension';
import type { Asset } from '../assets.js';
import type { DashboardRequest, DashboardSettings } from '../dashboard-options.js';
import { Query, type Handler, type Section } from '../sections/section.js';
import { clip } from '../task-text.js';
import { isCrossSite } from './cross-site.js';

interface Answer {
  readonly status: number;
  readonly headers: Record<string, string>;
  readonly body: string;
}

const HEADERS = {
  'Cache-Control': 'no-store',
  'Content-Security-Policy':
    "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; " +
    "base-uri 'none'; form-action 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'",
  'Cross-Origin-Resource-Policy': 'same-origin',
  'Referrer-Policy': 'same-origin',
  'X-Content-Type-Options': 'nosniff',
};

function answerWith({ type, body }: Asset, status: number = HttpStatus.OK): Answer {
  return { status, body, headers: { ...HEADERS, 'Content-Type': `${type}; charset=utf-8` } };
}

function json(value: unknown, status?: number): Answer {
  return answerWith({ type: 'application/json', body: JSON.stringify(value ?? {}) }, status);
}

/** Turns a request into an answer, whichever platform it came from. */
export class Dashboard {
  readonly #views: Map<string, Handler>;
  readonly #actions: Map<string, Handler>;

  constructor(
    private readonly settings: DashboardSettings,
    private readonly assets: ReadonlyMap<string, Asset>,
    sections: readonly Section[],
  ) {
    const { title, readOnly } = settings;
    this.#views = new Map(sections.flatMap(({ views }) => Object.entries(views)));
    this.#actions = new Map(sections.flatMap(({ actions }) => Object.entries(actions ?? {})));
    this.#views.set('setup', () => ({ title, readOnly, views: [...this.#views.keys()] }));
  }

  async answer(request: DashboardRequest, resource: string | undefined): Promise<Answer> {
    if (!(await this.#isAuthorized(request))) return this.#refusal();
    try {
      const url = new URL(request.url, 'http://localhost');
      if (request.method === 'POST') return json(await this.#act(request, resource ?? '', url));
      if (!resource || resource === 'index.html') return this.#page(url, resource);
      const asset = this.assets.get(resource);
      return asset ? answerWith(asset) : json(await this.#view(request, resource, url));
    } catch (error) {
      // What a companion throws is news for the operator: a job that is gone, a database that is down.
      const Failure = request.method === 'POST' ? ConflictException : ServiceUnavailableException;
      const failure = error instanceof HttpException ? error : new Failure(messageOf(error));
      return json({ message: clip(failure.message) }, failure.getStatus());
    }
  }

  async #isAuthorized(request: DashboardRequest): Promise<boolean> {
    try {
      return (await this.settings.authorize(request)) === true;
    } catch (error) {
      // An HttpException is how Nest code says no. Anything else is a fault that nobody else sees.
      if (!(error instanceof HttpException)) logError('DashboardModule: authorize failed', error);
      return false;
    }
  }

  #refusal(): Answer {
    const { challenge } = this.settings;
    const body = { message: 'You are not allowed to use this dashboard.' };
    if (challenge === undefined) return json(body, HttpStatus.FORBIDDEN);
    const answer = json(body, HttpStatus.UNAUTHORIZED);
    return { ...answer, headers: { ...answer.headers, 'WWW-Authenticate': challenge } };
  }

  /** Its links are relative, so it works behind a proxy that adds a prefix of its own. */
  #page({ pathname }: URL, resource: string | undefined): Answer {
    const page = this.assets.get('index.html')!;
    const last = resource ? '' : pathname.slice(pathname.lastIndexOf('/') + 1);
    const folder = last && `${encodeURIComponent(decodeURIComponent(last))}/`;
    return answerWith({ ...page, body: page.body.replaceAll('="./', `="./${folder}`) });
  }

  #view({ headers }: DashboardRequest, name: string, url: URL): unknown {
    if (isCrossSite(headers)) throw new ForbiddenException('Another site may not read this data.');
    return this.#run(this.#views, name, url);
  }

  #act({ headers }: DashboardRequest, name: string, url: URL): unknown {
    // A form cannot set a header, which covers a browser that does not say where it comes from.
    if (isCrossSite(headers) || headers['x-requested-with'] === undefined) {
      throw new ForbiddenException(
        "An action must come from the dashboard's own page. " +
          'Behind a proxy, use HTTPS or pass the Host header on.',
      );
    }
    if (this.settings.readOnly) throw new ForbiddenException('This dashboard is read-only.');
    return this.#run(this.#actions, name, url);
  }

  #run(handlers: Map<string, Handler>, name: string, url: URL): unknown {
    const handler = handlers.get(name);
    if (!handler) throw new NotFoundException(`The dashboard has no '${name}'.`);
    return handler(new Query(url.searchParams));
  }
}
