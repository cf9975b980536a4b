import { isDeepStrictEqual } from 'node:util';
import { AsyncConfigurationError } from 'nestjs-async';
import type { AsyncRuntime, DiscoveredProvider, TaskMethod } from 'nestjs-async/extension';
import { HandlerRegistry, quoted, type RetryPolicy } from 'nestjs-async/internal';
import type { ValueCodec, ValueCodecs } from 'nestjs-async/internal/codec';
import { DEFAULT_QUEUE, type DurableSettings } from './durable-options.js';
import { DURABLE, PRODUCER, WORKFLOW } from './durable.decorator.js';
import type { MethodDeclaration } from 'nestjs-async/internal/engine';
import { retryPolicyOf } from './job-retry.js';
import { setupOf } from './job-keys.js';
import { readMethodOptions, type LimitOptions, type MethodOptions } from './method-options.js';

/** A method with its `@Durable` read and checked. */
export interface DurableMethod extends MethodOptions {
  readonly target: TaskMethod;
  /** What its new jobs call it. */
  readonly name: string;
  /** Keys and limits go by this, so that they are the same before and after a rename. */
  readonly oldestName: string;
  /** The user has written the name out, so no minifier can change it. */
  readonly isPinned: boolean;
  readonly queue: string;
  /** See `NewJob.setup`. */
  readonly setup: string;
  readonly retry: RetryPolicy;
  readonly codec: ValueCodec;
  /** The application's, in which the functions among its options run again for a stored call. */
  readonly contexts: AsyncRuntime['contexts'];
  /** It comes from `forProducers`, and has no body here. */
  readonly isProducer: boolean;
  readonly isWorkflow: boolean;
}

export const hasName = ({ name, formerNames = [] }: DurableMethod, given: string): boolean =>
  given === name || formerNames.includes(given);

export interface Handler {
  readonly method: DurableMethod;
  readonly provider: DiscoveredProvider;
}

/** The application's `@Durable` methods, by their call and by their stored name. */
export class DurableMethods {
  readonly #methods = new WeakMap<TaskMethod, DurableMethod>();
  readonly #handlers = new HandlerRegistry<Handler>(
    'durable job',
    'Give one of them another name with @Durable({ name }).',
  );
  readonly #producers = new Map<string, DurableMethod>();
  readonly #limits = new Map<string, { owner: string; limit: object }>();

  constructor(
    private readonly queues: DurableSettings['queues'],
    readonly codecs: ValueCodecs,
    private readonly contexts: AsyncRuntime['contexts'],
  ) {}

  /** Needs no `register`, because a constructor can make a call before discovery. */
  of(target: TaskMethod): DurableMethod {
    let method = this.#methods.get(target);
    if (!method) this.#methods.set(target, (method = this.#read(target)));
    return method;
  }

  register(target: TaskMethod, provider: DiscoveredProvider): MethodDeclaration {
    const method = this.of(target);
    const { name, queue, setup } = method;
    const origin = { type: target.type, isPinned: method.isPinned, pinWith: '@Durable({ name })' };
    for (const each of this.namesOf(method)) {
      if (method.isProducer) this.#producers.set(each, method);
      else this.#handlers.add(each, { method, provider }, target.name, origin);
    }
    return {
      owner: target.name,
      name,
      queue,
      setup,
      hasOrderKey: method.orderKey !== undefined,
      concurrencyLimit: this.#declare(method, 'concurrencyLimit', method.concurrencyLimit),
      rateLimit: this.#declare(method, 'rateLimit', method.rateLimit),
    };
  }

  /** A method that this process can run, by its name or a former one. */
  find(name: string): Handler | undefined {
    return this.#handlers.find(name);
  }

  /** Those that this process can run. */
  all(): DurableMethod[] {
    return [...new Set(this.#handlers.all().map(({ method }) => method))];
  }

  /** Its name, and then the former ones. */
  namesOf({ name, formerNames = [] }: DurableMethod): string[] {
    return [...new Set([name, ...formerNames])];
  }

  /** Today's name, and then the former ones, of the method that has or had this name. */
  namesFor(name: string): string[] {
    const method = this.#known(name);
    return method ? this.namesOf(method) : [name];
  }

  /** For an unknown name: those of the methods that it names without their class, case or spaces. */
  namesLike(name: string): string[] {
    if (this.#known(name)) return [];
    const plain = (text: string): string => text.toLowerCase().replace(/\s/g, '');
    const spellingsOf = (method: DurableMethod): string[] =>
      [...this.namesOf(method), method.target.name].flatMap((each) => [
        each,
        each.slice(each.lastIndexOf('.') + 1),
      ]);
    const alike = [...this.all(), ...this.#producers.values()].filter((method) =>
      spellingsOf(method).some((each) => plain(each) === plain(name)),
    );
    return [...new Set(alike.map((method) => method.name))];
  }

  /** A job keeps the name that it was stored under, and is shown with today's. */
  presentName(name: string): string {
    return this.#known(name)?.name ?? name;
  }

  /** Without the method, it still reads plain data and the classes that the module lists. */
  codecFor(name: string): ValueCodec {
    return this.#known(name)?.codec ?? this.codecs.forMethod({ name });
  }

  #known(name: string): DurableMethod | undefined {
    return this.find(name)?.method ?? this.#producers.get(name);
  }

  #declare<Limit extends LimitOptions>(
    { oldestName, target }: DurableMethod,
    kind: string,
    given: Limit | undefined,
  ): (Omit<Limit, 'key' | 'name'> & { name: string; hasKey: boolean }) | undefined {
    if (!given) return undefined;
    const { key, name = oldestName, ...size } = given;
    const limit = { ...size, name, hasKey: key !== undefined };
    const first = this.#limits.get(`${kind} ${name}`) ?? { owner: target.name, limit };
    this.#limits.set(`${kind} ${name}`, first);
    if (isDeepStrictEqual(first.limit, limit)) return limit;
    throw new AsyncConfigurationError(
      `${first.owner} and ${target.name} share the ${kind} '${name}', but do not agree on it. ` +
        'Give both the same numbers, and a key to both or to neither, or give each its own name.',
    );
  }

  #read(target: TaskMethod): DurableMethod {
    const { queues } = this;
    const isWorkflow = target.has(WORKFLOW);
    const decorator = (isWorkflow ? WORKFLOW : DURABLE).name;
    const options = readMethodOptions(target.annotations(DURABLE)[0], target.name, decorator);
    const { queue = DEFAULT_QUEUE, name = target.name } = options;
    const oldestName = options.formerNames?.[0] ?? name;
    if (queues && queue !== DEFAULT_QUEUE && !queues.has(queue)) {
      throw new AsyncConfigurationError(
        `${target.name} uses the queue '${queue}', which does not exist. ` +
          `Known queues: ${quoted(new Set([DEFAULT_QUEUE, ...queues.keys()]))}. ` +
          'Use one of them, or add it to DurableModule.forRoot({ queues }).',
      );
    }
    return {
      ...options,
      target,
      name,
      oldestName,
      isPinned: options.name !== undefined,
      queue,
      setup: setupOf(options, oldestName),
      isWorkflow,
      retry: retryPolicyOf(target),
      codec: this.codecs.forMethod(target),
      contexts: this.contexts,
      isProducer: target.has(PRODUCER),
    };
  }
}
