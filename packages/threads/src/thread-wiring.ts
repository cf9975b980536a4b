import { Logger } from '@nestjs/common';
import { AsyncConfigurationError } from 'nestjs-async';
import type { TaskMethod } from 'nestjs-async/extension';
import { quoted } from 'nestjs-async/internal';
import type { BootReport } from './protocol.js';

/** The name of TelemetryModule's propagator. */
const TRACE = 'opentelemetry';

const logger = new Logger('ThreadPool');

/** Checks that the application and the module in the threads fit together. */
export class ThreadWiring {
  readonly #methods = new Set<string>();
  #report: BootReport | undefined;

  constructor(
    private readonly executor: string,
    private readonly entry: string,
  ) {}

  /** A lazy module's methods come after the threads have reported. */
  addMethod({ name, type }: TaskMethod): void {
    if (this.#methods.has(name)) throw this.#ambiguous(type.name, 'The application');
    this.#methods.add(name);
    if (this.#report) this.#checkMethod(name, this.#report);
  }

  check(report: BootReport, propagators: readonly string[]): void {
    this.#report = report;
    for (const name of this.#methods) this.#checkMethod(name, report);
    this.#checkPropagators(propagators, report);
  }

  #checkMethod(name: string, report: BootReport): void {
    const count = report.methods.filter((each) => each === name).length;
    const [type] = name.split('.');
    if (count > 1) throw this.#ambiguous(type!, `The module in ${this.entry}`);
    if (count === 1) return;
    throw new AsyncConfigurationError(
      `${name} has @Async('${this.executor}'), but the module in ${this.entry} has no provider ` +
        `with that method. Add ${type} to its providers, or import the module that has it.`,
    );
  }

  #checkPropagators(here: readonly string[], { propagators: there, isTraced }: BootReport): void {
    // Those without a name are paired by position, so a shorter list would mix their values up.
    const unnamed = (names: readonly string[]): number =>
      names.filter((name) => name.startsWith('#')).length;
    if (unnamed(there) > 0 && unnamed(here) > 0 && unnamed(there) !== unnamed(here)) {
      throw new AsyncConfigurationError(
        `The application lists ${unnamed(here)} context propagators without a name, and the ` +
          `module in ${this.entry} lists ${unnamed(there)}. Give both the same list.`,
      );
    }
    const missing = here.filter((name) => !there.includes(name));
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

  #ambiguous(type: string, place: string): Error {
    return new AsyncConfigurationError(
      `${place} has two providers of a class named ${type} that use executor ` +
        `'${this.executor}', and a thread finds a provider by its class name. ` +
        'Give each a class with a name of its own.',
    );
  }
}
