import type { MessagePort } from 'node:worker_threads';
import type { LogLevel } from '@nestjs/common';
import type { ExecutorLimits, TaskDetails } from 'nestjs-async';
import type { PortableContext } from 'nestjs-async/extension';
import type { Thrown } from 'nestjs-async/internal';

// A thread is sent a BootRequest, then any number of Calls, then 'close'. Each gets one Reply.
// Before that, an attempt at a durable job may send any number of JobUpdates.

export interface WorkerData {
  /** Not the worker's own port, on which the application's libraries may post as well. */
  readonly nestjsAsyncPort: MessagePort;
}

/** For an entry that does not import `AsyncModule.forRoot()` itself. */
export interface ApplicationOutline {
  readonly executors: readonly { name: string; limits: ExecutorLimits; hasBackend: boolean }[];
  readonly shutdownTimeout: number;
}

export interface BootRequest {
  /** As this build's `import()` takes it. */
  readonly entry: string;
  readonly executor: string;
  readonly outline: ApplicationOutline;
  readonly logLevels: LogLevel[];
}

export interface BootReport {
  /** The executor's methods, such as `'Reports.render'`. */
  readonly methods: readonly string[];
  readonly propagators: readonly string[];
  /** Whether an OpenTelemetry SDK was started in the thread. */
  readonly isTraced: boolean;
}

/** What most calls do without. */
export interface CallExtras {
  readonly task: TaskDetails & { readonly name: string };
  readonly isJob: boolean;
  readonly context: PortableContext;
  readonly buffers: Uint8Array[] | undefined;
}

// Calls and replies are flat tuples: each further object or key makes a clone measurably slower.

export type Call = [
  method: string,
  worker: string | undefined,
  attempt: number,
  extras: CallExtras | undefined,
  ...args: unknown[],
];

export type Reply =
  | [isResult: true, result: unknown, buffers?: Uint8Array[]]
  | [isResult: false, thrown: Thrown, buffers?: Uint8Array[]];

export type JobUpdate =
  | {
      readonly type: 'progress' | 'result';
      readonly value: unknown;
      readonly buffers?: Uint8Array[];
    }
  | { readonly type: 'error'; readonly thrown: Thrown };
