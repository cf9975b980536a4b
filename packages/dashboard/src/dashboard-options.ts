import type { IncomingHttpHeaders } from 'node:http';
import { AsyncConfigurationError } from 'nestjs-async';
import {
  functionOf,
  invalidOption,
  parseFlag,
  parseText,
  readOptions,
  type OptionParser,
} from 'nestjs-async/internal';
import type { FormatOptions } from './text.js';

/** What the requests of Express and Fastify share. Annotate the parameter to get all of either. */
export interface DashboardRequest {
  readonly method: string;
  readonly url: string;
  readonly headers: IncomingHttpHeaders;
  readonly ip?: string | undefined;
}

export interface DashboardOptions {
  /** Where the page is, below the application's global prefix. The default is `'/tasks'`. */
  readonly path?: string;
  /** Guards the page, its files, its data and its actions. Only `true` lets a request in. */
  authorize(request: DashboardRequest): boolean | PromiseLike<boolean>;
  /** A `WWW-Authenticate` value, such as `'Basic realm="tasks"'`. A refusal is then 401, not 403. */
  readonly challenge?: string;
  /** Says what to show of a task's arguments. Without it, none leave the server. */
  formatArguments?(args: readonly unknown[], taskName: string): string | undefined;
  /** Says what to show of a durable job's result. Without it, none leaves the server. */
  formatResult?(result: unknown, jobName: string): string | undefined;
  /** Hides the actions and refuses them. */
  readonly readOnly?: boolean | string;
  /** The heading of the page. */
  readonly title?: string;
}

export interface DashboardSettings extends FormatOptions {
  /** With a leading slash and no trailing one; empty for the root. */
  readonly path: string;
  readonly authorize: (request: DashboardRequest) => unknown;
  readonly challenge?: string;
  readonly readOnly: boolean;
  readonly title: string;
}

export function joinPath(...parts: string[]): string {
  const segments = parts.flatMap((part) => part.split('/')).filter(Boolean);
  return segments.map((segment) => `/${segment}`).join('');
}

const parsePath: OptionParser<string> = (value, label) => {
  const path = joinPath(parseText(value, label));
  // Anything else would be a pattern to the router, or be rewritten by the browser.
  if (/^(\/[\w~-][\w.~-]*)*$/.test(path)) return path;
  throw invalidOption(label, "a plain path such as '/tasks' or '/admin/tasks'", value);
};

const parseChallenge: OptionParser<string> = (value, label) => {
  const challenge = parseText(value, label);
  if (/^[ -~]+$/.test(challenge)) return challenge;
  throw invalidOption(label, `one line of ASCII, such as 'Basic realm="tasks"'`, value);
};

const parsers = {
  path: parsePath,
  authorize: functionOf<DashboardSettings['authorize']>(),
  challenge: parseChallenge,
  formatArguments: functionOf<Required<FormatOptions>['formatArguments']>(),
  formatResult: functionOf<Required<FormatOptions>['formatResult']>(),
  readOnly: parseFlag,
  title: parseText,
};

export function readSettings(given: unknown): DashboardSettings {
  const { authorize, ...options } = readOptions(given, parsers, 'DashboardModule');
  if (!authorize) {
    throw new AsyncConfigurationError(
      "DashboardModule needs the option 'authorize', because the page shows errors and can run " +
        'jobs. Pass a function that returns true for the requests to let in: ' +
        'DashboardModule.forRoot({ authorize: (request) => isAdmin(request) }).',
    );
  }
  return { path: '/tasks', readOnly: false, title: 'Tasks', ...options, authorize };
}
