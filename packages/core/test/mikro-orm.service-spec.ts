import { describe, expect, it } from '@jest/globals';
import { EntityManager, EntitySchema, MikroORM, RequestContext } from '@mikro-orm/core';
import { PostgreSqlDriver } from '@mikro-orm/postgresql';
import { Injectable } from '@nestjs/common';
import { EventEmitter2, EventEmitterModule } from '@nestjs/event-emitter';
import { Async } from 'nestjs-async';
import { Durable, DurableModule } from 'nestjs-async/durable';
import { TransactionalEventListener, TransactionalEventsModule } from 'nestjs-async/transactions';
import { trackTransaction } from 'nestjs-async/transactions';
import { boot, closeAfterTest, createDatabase, latch } from '@nestjs-async/test-support';

describe('MikroORM', () => {
  const Note = new EntitySchema<{ text: string }>({
    name: 'Note',
    properties: { text: { type: 'string', primary: true } },
  });

  it('gives each task, listener and stored job a fork of its own', async () => {
    const { url, drop } = await createDatabase();
    closeAfterTest({ close: drop });
    const orm = await MikroORM.init({ driver: PostgreSqlDriver, clientUrl: url, entities: [Note] });
    closeAfterTest({ close: () => orm.close() });
    await orm.schema.createSchema();
    const forks = new Set<number>();
    const stored = latch();

    @Injectable()
    class Notes {
      constructor(private readonly em: EntityManager) {}
      async write(text: string) {
        forks.add(this.em.getContext()._id);
        this.em.create(Note, { text });
        await this.em.flush();
      }
      @Async()
      task(text: string) {
        return this.write(text);
      }
      @TransactionalEventListener('noted')
      listener() {
        return this.write('listener');
      }
      @Durable()
      async job() {
        await this.write('job');
        stored.open();
      }
    }
    const { app, idle, uncaught } = await boot({
      imports: [
        EventEmitterModule.forRoot(),
        TransactionalEventsModule.forRoot(),
        DurableModule.forRoot({ database: url }),
      ],
      providers: [
        Notes,
        { provide: MikroORM, useValue: orm },
        { provide: EntityManager, useValue: orm.em },
      ],
    });
    const notes = app.get(Notes);
    await RequestContext.create(orm.em, async () => {
      orm.em.create(Note, { text: 'not flushed by the caller' });
      await Promise.all([notes.task('one'), notes.task('two'), notes.job()]);
      await trackTransaction(
        (run) => orm.em.fork().transactional(run),
        () => app.get(EventEmitter2).emit('noted'),
      );
    });
    await stored.opened;
    await idle();

    const rows = await orm.em.fork().findAll(Note, { orderBy: { text: 'asc' } });
    expect(rows.map(({ text }) => text)).toEqual(['job', 'listener', 'one', 'two']);
    expect([forks.size, uncaught]).toEqual([4, []]);
  });
});
