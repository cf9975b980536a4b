import { AsyncConfigurationError } from 'nestjs-async';
import { tenantTagOf, type StoredJob, type TakenId } from 'nestjs-async/internal/engine';
import { hasName } from '../durable-methods.js';
import type { Receipt } from './receipt.js';

/** For a call whose chosen id belongs to a job of another method, or of another tenant. */
export function takenIdError({ name, id, holder, tenant }: Omit<TakenId, 'call'>): Error {
  const [owner, sharers, example] = tenant
    ? ['another tenant', 'tenants', `${tenant}:${id}`]
    : [holder, 'methods', `${name}:${id}`];
  return new AsyncConfigurationError(
    `${name} was not stored: its id '${id}' belongs to a job of ${owner}. All ${sharers} share one ` +
      `set of ids, so give the ids of each a prefix of its own, as in '${example}'.`,
  );
}

/** That error, if the job that a call's id has led to is not the call's own. */
export function ifTaken({ job, method }: Receipt, found: StoredJob): Error | undefined {
  if (!job.isChosenId) return undefined;
  const [own, theirs] = [tenantTagOf(job.tags), tenantTagOf(found.tags)];
  const tenant = theirs !== undefined && theirs !== own ? own : undefined;
  if (!tenant && hasName(method, found.name)) return undefined;
  return takenIdError({ name: method.name, id: job.id, holder: found.name, tenant });
}
