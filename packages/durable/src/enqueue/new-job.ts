import { randomUUID } from 'node:crypto';
import type { ContextSnapshot } from 'nestjs-async/extension';
import { isControl, type Command } from 'nestjs-async/internal/engine';
import type { DurableMethod } from '../durable-methods.js';
import { parseKey, parseLabel } from '../method-options.js';
import { jobOf, tenantTag, type JobDraft, type StoredCall } from '../stored-call.js';
import { callingTenant } from './calling-job.js';
import type { CallOptions } from './job-options.js';

/** A version 7 UUID. It begins with the time, so new jobs lie together in an index of any size. */
export function jobId(time: number = Date.now(), random: string = randomUUID()): string {
  const hex = Math.floor(time).toString(16).padStart(12, '0');
  return `${hex.slice(0, 8)}-${hex.slice(8)}-7${random.slice(15)}`;
}

/** Roughly, in bytes. */
export function sizeOf(command: Command): number {
  return isControl(command) ? JSON.stringify(command).length : command.call.payload.length;
}

/** Reads all that a job needs from the arguments, at the moment of the call. */
export function newJob(
  method: DurableMethod,
  args: readonly unknown[],
  context: ContextSnapshot,
  tenant: unknown,
  given?: CallOptions,
): JobDraft {
  const { contexts, codec, target } = method;
  const call: StoredCall = { args: [...args], context: contexts.serialize(context, 'storage') };
  tenant ??= callingTenant();
  if (tenant !== undefined) {
    const label = `The tenant of ${target.name}`;
    call.tenant = parseKey(typeof tenant === 'string' ? tenant.trim() : tenant, label);
    parseLabel(tenantTag(call.tenant), `${label}, as a tag,`);
  }
  if (given?.stored) call.options = given.stored;
  const job = jobOf(method, given?.id ?? jobId(), call, codec.encode(call), given);
  if (given?.id !== undefined) job.isChosenId = true;
  return job;
}
