import { AsyncLocalStorage, AsyncResource } from 'node:async_hooks';

// Created while the program loads, so it belongs to no request.
const root = new AsyncResource('nestjs-async');

const createResource = (): AsyncResource => new AsyncResource('nestjs-async:task');

/** Before Node 24, `enterWith` writes to the resource, and its next user would see the value. */
function resourcesKeepValues(): boolean {
  const probe = new AsyncLocalStorage<true>();
  const resource = createResource();
  resource.runInAsyncScope(() => probe.enterWith(true));
  const isKept = resource.runInAsyncScope(() => probe.getStore() === true);
  probe.disable();
  return isKept;
}

const needsOwnResource = resourcesKeepValues();

const spareResources: AsyncResource[] = [];

/** Entering the root costs as much as creating a resource, so they are made in batches. */
function takeResource(): AsyncResource {
  if (spareResources.length === 0) {
    root.runInAsyncScope(() => {
      while (spareResources.length < 32) spareResources.push(createResource());
    });
  }
  return spareResources.pop()!;
}

interface Namespace {
  active: object | null;
  enter(context: object): void;
  exit(context: object): void;
}

/**
 * By default typeorm-transactional keeps its transaction in cls-hooked, which a change of resource
 * does not clear. The work would write into its caller's transaction, or into another request's.
 */
function outsideClsHookedTransaction<Result>(work: () => Result): Result {
  const { namespaces } = process as { namespaces?: Record<string, Namespace | null> };
  const namespace = namespaces?.['@transactional/namespace'];
  if (!namespace?.active) return work();
  const empty = {};
  namespace.enter(empty);
  try {
    return work();
  } finally {
    namespace.exit(empty);
  }
}

/** Runs `work` with every AsyncLocalStorage empty. What it enters there reaches no other call. */
export function inCleanContext<Result>(work: () => Result): Result {
  const resource = needsOwnResource ? takeResource() : root;
  return resource.runInAsyncScope(outsideClsHookedTransaction<Result>, undefined, work);
}
