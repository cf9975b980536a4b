import { HttpStatus } from '@nestjs/common';
import type { Asset } from '../assets.js';

export interface Answer {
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

export function answerWith(
  { type, body }: Pick<Asset, 'type' | 'body'>,
  status: number = HttpStatus.OK,
): Answer {
  return { status, body, headers: { ...HEADERS, 'Content-Type': `${type}; charset=utf-8` } };
}

/** For a file whose address changes when it does. No shared cache may hand it to someone else. */
export function cacheable(answer: Answer): Answer {
  const headers = { ...answer.headers, 'Cache-Control': 'private, max-age=31536000, immutable' };
  return { ...answer, headers };
}

export function json(value: unknown, status?: number): Answer {
  return answerWith({ type: 'application/json', body: JSON.stringify(value ?? {}) }, status);
}
