import { Injectable, type ModuleMetadata } from '@nestjs/common';
import { EventEmitter2, EventEmitterModule } from '@nestjs/event-emitter';
import {
  TransactionalEventListener,
  TransactionalEventsModule,
  type TransactionPhase,
} from 'nestjs-async/transactions';
import type { AsyncModuleOptions } from 'nestjs-async';
import { boot } from './application.js';
import type { Orm } from './orms.js';

export async function bootWithEvents(metadata: ModuleMetadata, options?: AsyncModuleOptions) {
  const imports = [
    EventEmitterModule.forRoot({ wildcard: true }),
    TransactionalEventsModule.forRoot(),
    ...(metadata.imports ?? []),
  ];
  const booted = await boot({ ...metadata, imports }, options);
  return { ...booted, events: booted.app.get(EventEmitter2) };
}

/** Listens to 'order.placed' in every phase, and does there what the test asks for. */
@Injectable()
class Witness {
  readonly heard: string[] = [];
  readonly on: Partial<Record<TransactionPhase, (id: number) => unknown>> = {};

  @TransactionalEventListener('order.placed', { phase: 'before-commit' })
  beforeCommit(id: number) {
    return this.#hear('before-commit', id);
  }

  @TransactionalEventListener('order.placed')
  afterCommit(id: number) {
    return this.#hear('after-commit', id);
  }

  @TransactionalEventListener('order.placed', { phase: 'after-rollback' })
  afterRollback(id: number) {
    return this.#hear('after-rollback', id);
  }

  @TransactionalEventListener('order.placed', { phase: 'after-completion' })
  afterCompletion(id: number) {
    return this.#hear('after-completion', id);
  }

  idsAt(phase: TransactionPhase) {
    return this.heard.filter((each) => each.startsWith(phase)).map((each) => +each.split(' ')[1]!);
  }

  #hear(phase: TransactionPhase, id: number) {
    this.heard.push(`${phase} ${id}`);
    return this.on[phase]?.(id);
  }
}

export async function bootShop(metadata: ModuleMetadata = {}, options?: AsyncModuleOptions) {
  const providers = [Witness, ...(metadata.providers ?? [])];
  const booted = await bootWithEvents({ ...metadata, providers }, options);
  const announce = (id: number) => booted.events.emit('order.placed', id);
  return { ...booted, witness: booted.app.get(Witness), announce };
}

/** A duplicate `code` shows only at COMMIT. */
export const POSTGRES_TABLE =
  'CREATE TABLE orders (id int PRIMARY KEY, code int UNIQUE DEFERRABLE INITIALLY DEFERRED)';

export const insertOrder = (id: number, code = id) => `INSERT INTO orders VALUES (${id}, ${code})`;

export async function savedOrders(orm: Pick<Orm, 'query'>) {
  return (await orm.query('SELECT id FROM orders ORDER BY id')).map(({ id }) => id);
}

export const boom = new Error('boom');

export const ignore = () => {};

/** A transaction of no database, for what does not depend on one. */
export const inMemory = (run: (handle: object) => Promise<unknown>) => run({});
