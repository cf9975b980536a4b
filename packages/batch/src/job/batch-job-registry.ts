import { AsyncConfigurationError } from 'nestjs-async';
import { HandlerRegistry, invalidOption } from 'nestjs-async/internal';
import type { AsyncRuntime, DiscoveredProvider } from 'nestjs-async/extension';
import { JobNotFoundError } from '../errors.js';
import { isStep, type RunnableStep } from '../step/step.js';
import { BATCH_JOB, type JobDefinition } from './batch-job.decorator.js';

/** The application's `@BatchJob` providers, by name. */
export class BatchJobRegistry {
  readonly #providers = new HandlerRegistry<DiscoveredProvider>(
    'batch job',
    'Give each its own name in @BatchJob.',
  );

  constructor(runtime: AsyncRuntime) {
    runtime.discovery.onClass(BATCH_JOB, (name, provider) => this.#add(name, provider));
  }

  names(): string[] {
    return this.#providers.names();
  }

  /** @throws JobNotFoundError */
  get(job: string): DiscoveredProvider {
    const provider = this.#providers.find(job);
    if (provider) return provider;
    throw new JobNotFoundError(
      job,
      `No provider has @BatchJob('${job}'). Known jobs: ${this.#providers.describeNames()}. ` +
        'A job must be listed in the providers of a module.',
    );
  }

  async stepsOf(job: string, params: object): Promise<RunnableStep[]> {
    const provider = this.get(job);
    const definition = (await provider.resolve()) as JobDefinition<object>;
    const steps: unknown = await definition.steps(params);
    const label = `${provider.type.name}.steps()`;
    if (!Array.isArray(steps) || !steps.every(isStep)) {
      throw invalidOption(label, 'a list of steps from chunkStep() or actionStep()', steps);
    }
    const names = new Set<string>();
    for (const { name } of steps) {
      if (names.has(name)) {
        throw new AsyncConfigurationError(
          `${label} has two steps named '${name}'. Progress is kept by name, so give each its own.`,
        );
      }
      names.add(name);
    }
    return steps;
  }

  #add(name: string, provider: DiscoveredProvider): void {
    const { type, singleton } = provider;
    if (singleton && typeof (singleton as Partial<JobDefinition>).steps !== 'function') {
      throw new AsyncConfigurationError(
        `${type.name} has @BatchJob('${name}') but no steps. ` +
          'Add a method steps(params) that returns a list of chunkStep() and actionStep().',
      );
    }
    this.#providers.add(name, provider, type.name);
  }
}
