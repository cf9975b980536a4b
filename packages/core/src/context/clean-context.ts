import { AsyncResource } from 'node:async_hooks';

// Created while the program loads, so it belongs to no request.
const root = new AsyncResource('nestjs-async');

const createResource = (): AsyncResource => new AsyncResource('nestjs-async:task');

/**
 * Runs `work` with every AsyncLocalStorage empty. Each call gets a resource of its own, because on
 * Node 20 `enterWith` writes to the resource and would reach the next user of a shared one.
 */
export function inCleanContext<Result>(work: () => Result): Result {
  return root.runInAsyncScope(createResource).runInAsyncScope(work);
}
