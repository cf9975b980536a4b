import type { Provider, Type } from '@nestjs/common';
import { AsyncConfigurationError } from 'nestjs-async';
import { annotate } from 'nestjs-async/extension';
import { invalidOption, marksOf, refuseMinifiedName } from 'nestjs-async/internal';
import { PRODUCER, WORKFLOW, type DurableOptions } from '../durable.decorator.js';

/**
 * Provides a stand-in for the class, with its name and its `@Durable` methods. Nothing else is
 * copied, so the class's hooks, listeners and schedules stay in the process that has it.
 */
export function producerOf(given: unknown, label: string): Provider {
  if (typeof given !== 'function' || !given.prototype) throw invalidOption(label, 'a class', given);
  const type = given as Type<object>;
  const original = type.prototype as object;
  const marks = marksOf(original).filter(({ annotation }) => annotation.storesCalls);
  const workflows = marksOf(original).filter(({ annotation }) => annotation.name === WORKFLOW.name);
  if (marks.length === 0) {
    throw new AsyncConfigurationError(
      `DurableModule.forProducers() was given ${type.name}, which has no @Durable method.`,
    );
  }

  const standIn = Object.defineProperty(class {}, 'name', { value: type.name });
  const { prototype } = standIn;
  for (const { annotation, key, value } of marks) {
    const isPinned = (value as DurableOptions).name !== undefined;
    const origin = { type, isPinned, pinWith: '@Durable({ name })' };
    refuseMinifiedName('durable job', `${type.name}.${String(key)}`, origin);
    const body = (): never => {
      throw new Error(`${type.name} comes from forProducers(), so its jobs cannot run here.`);
    };
    const descriptor = { value: body, writable: true, configurable: true };
    Object.defineProperty(prototype, key!, descriptor);
    // The classes of the parameters tell the codec what may be stored.
    const parameters: unknown = Reflect.getMetadata('design:paramtypes', original, key!);
    Reflect.defineMetadata('design:paramtypes', parameters, prototype, key!);
    annotate(annotation, value, prototype, key, descriptor);
    annotate(PRODUCER, true, prototype, key, descriptor);
    const workflow = workflows.find((mark) => mark.key === key);
    if (workflow) annotate(workflow.annotation, workflow.value, prototype, key, descriptor);
  }
  return { provide: type, useClass: standIn };
}
