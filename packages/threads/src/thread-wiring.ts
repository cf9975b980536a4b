import { Logger } from '@nestjs/common';
import { AsyncConfigurationError } from 'nestjs-async';
import type { AsyncRuntime, TaskMethod } from 'nestjs-async/extension';
import { HandlerRegistry, quoted } from 'nestjs-async/internal';
import type { BootReport } from './protocol.js';

/** The name of TelemetryModule's propagator. */
const TRACE = 'opentelemetry';

const logger = new Logger('ThreadPool');

/** A call names its method, and nothing else, so both sides must have one provider for each name. */
export const methodRegistry = <Handler>(): HandlerRegistry<Handler> =>
  new HandlerRegistry('thread method', 'A thread finds a provider by the name of its class.');

/** Checks that the application and the module in the threads fit together. */
export class ThreadWiring {
  readonly #methods = methodRegistry<TaskMethod>();
  #report: BootReport | undefined;

  constructor(
    private readonly executor: string,
    private readonly entry: string,
  ) {}

  /** A lazy module's methods come after the threads have reported. */
  addMethod(method: TaskMethod): void {
    this.#methods.add(method.name, method, method.type.name);
    if (this.#report) this.#checkMethod(method, this.#report);
  }

  check(report: BootReport, contexts: AsyncRuntime['contexts']): void {
    this.#report = report;
    for (const method of this.#methods.all()) this.#checkMethod(method, report);
    this.#checkPropagators(contexts, report);
  }

  #checkMethod({ name, type }: TaskMethod, report: BootReport): void {
    if (report.methods.includes(name)) return;
    throw new AsyncConfigurationError(
      `${name} has @Async('${this.executor}'), but the module in ${this.entry} has no provider ` +
        `with that method. Add ${type.name} to its providers, or import the module that has it.`,
    );
  }

  #checkPropagators(
    { names: here, localNames }: AsyncRuntime['contexts'],
    { propagators: there, isTraced }: BootReport,
  ): void {
    // Those without a name are paired by position, so a shorter list would mix their values up.
    const unnamed = (names: readonly string[]): number =>
      names.filter((name) => name.startsWith('#')).length;
    if (unnamed(there) > 0 && unnamed(here) > 0 && unnamed(there) !== unnamed(here)) {
      throw new AsyncConfigurationError(
        `The application lists ${unnamed(here)} context propagators without a name, and the ` +
          `module in ${this.entry} lists ${unnamed(there)}. Give both the same list.`,
      );
    }
    const missing = here.filter((name) => !there.includes(name) && !localNames.includes(name));
    // A task's span is made on this side, so only a thread that makes spans of its own loses any.
    if (isTraced && missing.includes(TRACE)) this.#warnOfLoss('The trace', 'TelemetryModule');
    const listed = missing.filter((name) => name !== TRACE);
    if (listed.length === 0) return;
    this.#warnOfLoss(`The context ${quoted(listed)}`, 'ContextPropagationModule');
  }

  #warnOfLoss(subject: string, module: string): void {
    logger.warn(
      `${subject} does not reach the threads of executor '${this.executor}'. ` +
        `If tasks there need it, import ${module} in ${this.entry} too.`,
    );
  }
}
