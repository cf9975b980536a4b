import { AsyncConfigurationError } from 'nestjs-async';
import { invalidOption, quoted } from 'nestjs-async/internal';
import type { AsyncRuntime, DiscoveredProvider } from 'nestjs-async/extension';
import { JobNotFoundError } from '../errors.js';
import { isStep, type RunnableStep } from '../step/step.js';
import { BATCH_JOB, type JobDefinition } from './batch-job.decorator.js';

/** The application's `@BatchJob` providers, by name. */
export class JobRegistry {
  readonly #providers = new Map<string, DiscoveredProvider>();

  constructor(runtime: AsyncRuntime) {
    runtime.discovery.onClass(BATCH_JOB, (name, provider) => this.#add(name, provider));
  }

  names(): string[] {
    return [...this.#providers.keys()];
  }

  async stepsOf(job: string, params: object): Promise<RunnableStep[]> {
    const provider = this.#providers.get(job);
    if (!provider) {
      const known = quoted(this.names()) || 'none';
      throw new JobNotFoundError(
        `No provider has @BatchJob('${job}'). Known jobs: ${known}. ` +
          'A job must be listed in the providers of a module.',
      );
    }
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
    const rival = this.#providers.get(name);
    if (rival) {
      throw new AsyncConfigurationError(
        `${rival.type.name} and ${type.name} both have @BatchJob('${name}'). Rename one of the jobs.`,
      );
    }
    if (singleton && typeof (singleton as Partial<JobDefinition>).steps !== 'function') {
      throw new AsyncConfigurationError(
        `${type.name} has @BatchJob('${name}') but no steps. ` +
          'Add a method steps(params) that returns a list of chunkStep() and actionStep().',
      );
    }
    this.#providers.set(name, provider);
  }
}
