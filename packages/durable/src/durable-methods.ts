import { AsyncConfigurationError } from 'nestjs-async';
import { functionOf, oneOf, parseDuration, parsePositiveDuration } from 'nestjs-async/internal';
import { parseRetryPolicy, parseText, quoted, readOptions } from 'nestjs-async/internal';
import type { DiscoveredProvider, TaskMethod } from 'nestjs-async/extension';
import type { RetryPolicy } from 'nestjs-async/internal';
import { DEFAULT_QUEUE, parseQueueName, type DurableSettings } from './durable-options.js';
import { DURABLE } from './durable.decorator.js';
import { FORMAT_VERSION, type Envelope } from './format/envelope.js';
import { PayloadCodec, type Devalue } from './format/payload-codec.js';

type OfArguments = (...args: readonly unknown[]) => unknown;

/** A method with its `@Durable` read and checked. */
export interface DurableMethod {
  readonly target: TaskMethod;
  /** What stored jobs call it. */
  readonly name: string;
  readonly queue: string;
  readonly retry: RetryPolicy;
  readonly codec: PayloadCodec;
  readonly delay?: number | OfArguments;
  readonly dedupeKey?: OfArguments;
  readonly timeout?: number;
  readonly enqueue?: 'in-transaction' | 'after-commit';
}

export interface Handler {
  readonly method: DurableMethod;
  readonly provider: DiscoveredProvider;
}

/** Without `@Retryable`: about nine minutes in all, which outlasts a deployment of the other side. */
const DEFAULT_RETRY = parseRetryPolicy(
  { maxAttempts: 10, backoff: { delay: '1s', multiplier: 2, jitter: 0.2 } },
  '@Durable',
);

const parsers = {
  queue: parseQueueName,
  name: parseText,
  delay: (value: unknown, label: string) =>
    typeof value === 'function' ? (value as OfArguments) : parseDuration(value, label),
  dedupeKey: functionOf<OfArguments>(),
  timeout: parsePositiveDuration,
  enqueue: oneOf(['in-transaction', 'after-commit']),
};

/** The application's `@Durable` methods, by their call and by their stored name. */
export class DurableMethods {
  readonly #methods = new WeakMap<TaskMethod, DurableMethod>();
  readonly #handlers = new Map<string, Handler>();

  constructor(
    private readonly settings: DurableSettings,
    private readonly devalue: Devalue,
  ) {}

  /** Needs no `register`, because a constructor can make a call before discovery. */
  of(target: TaskMethod): DurableMethod {
    let method = this.#methods.get(target);
    if (!method) this.#methods.set(target, (method = this.#read(target)));
    return method;
  }

  register(target: TaskMethod, provider: DiscoveredProvider): DurableMethod {
    const method = this.of(target);
    const rival = this.#handlers.get(method.name)?.method.target;
    if (rival === target) {
      throw new AsyncConfigurationError(
        `${target.name} has @Durable, but ${target.type.name} is provided under two tokens, and a ` +
          'job could not tell the instances apart. Use useExisting, or a subclass for each.',
      );
    }
    if (rival) {
      throw new AsyncConfigurationError(
        `${rival.name} and ${target.name}, two different methods, would both store their jobs as ` +
          `'${method.name}'. Give one of them another name with @Durable({ name }).`,
      );
    }
    this.#handlers.set(method.name, { method, provider });
    return method;
  }

  /** `undefined` for a job of a newer release: its format, its name or a class is unknown here. */
  handlerFor(envelope: Envelope): Handler | undefined {
    if (envelope.v !== FORMAT_VERSION) return undefined;
    const handler = this.#handlers.get(envelope.name);
    return handler?.method.codec.canDecode(envelope) ? handler : undefined;
  }

  queues(): string[] {
    return [...new Set(Array.from(this.#handlers.values(), ({ method }) => method.queue))];
  }

  #read(target: TaskMethod): DurableMethod {
    const { queues, classes } = this.settings;
    const options = readOptions(
      target.annotations(DURABLE)[0],
      parsers,
      `${target.name}: @Durable`,
    );
    const { queue = DEFAULT_QUEUE, name = target.name } = options;
    if (queues && queue !== DEFAULT_QUEUE && !queues.has(queue)) {
      throw new AsyncConfigurationError(
        `${target.name} uses the queue '${queue}', which does not exist. ` +
          `Known queues: ${quoted(new Set([DEFAULT_QUEUE, ...queues.keys()]))}. ` +
          'Use one of them, or add it to DurableModule.forRoot({ queues }).',
      );
    }
    const codec = new PayloadCodec(this.devalue, target, classes);
    return { ...options, target, name, queue, codec, retry: target.retry ?? DEFAULT_RETRY };
  }
}
