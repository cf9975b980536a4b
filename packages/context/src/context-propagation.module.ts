import type { AsyncLocalStorage } from 'node:async_hooks';
import { Module } from '@nestjs/common';
import {
  defineCompanion,
  hasMethods,
  invalidOption,
  listOf,
  readOptions,
} from 'nestjs-async/internal';
import type { AsyncRuntime, ContextPropagator } from 'nestjs-async/extension';
import type { OptionParser } from 'nestjs-async/internal';
import { alsPropagator } from './als-propagator.js';

/** Carries one kind of ambient state from a call into its task. */
export interface Propagator<Value = unknown> extends ContextPropagator<Value> {
  /** Awaited at boot, before the first `capture`. */
  setUp?(): void | Promise<void>;
}

type Source = AsyncLocalStorage<unknown> | Propagator;

export interface ContextPropagationOptions {
  propagators: readonly (AsyncLocalStorage<unknown> | Propagator)[];
}

const NAME = 'ContextPropagationModule';

const parseSource: OptionParser<Source> = (value, label) => {
  if (hasMethods(value, 'capture', 'restore') || hasMethods(value, 'getStore', 'run')) {
    return value as Source;
  }
  const expected = 'an AsyncLocalStorage, clsPropagator(), or an object with capture and restore';
  throw invalidOption(label, expected, value);
};

async function addPropagators(runtime: AsyncRuntime, given: unknown): Promise<void> {
  const { propagators } = readOptions(given, { propagators: listOf(parseSource) }, NAME);
  if (!propagators) throw invalidOption(`${NAME}.propagators`, 'a list', propagators);
  const added = runtime.shared('context sources', () => new Set<Source>());
  for (const source of propagators) {
    if (added.has(source)) continue;
    added.add(source);
    const propagator: Propagator = 'capture' in source ? source : alsPropagator(source);
    await propagator.setUp?.();
    runtime.contexts.add(propagator);
  }
}

/** Lists what a task takes with it from its caller. Several imports add up. */
@Module({})
export class ContextPropagationModule extends defineCompanion<ContextPropagationOptions>({
  name: NAME,
  addsUp: true,
  create: addPropagators,
}) {}
