import { openDatabase } from 'nestjs-async/internal/sql';
import { pgBossEngine } from '../src/engines/pg-boss/pg-boss-engine.js';
import { EMPTY_TABLES } from './support.js';

/** The pg-boss engine, as the contract suite takes it. */
export function engineOn(source) {
  return {
    hasKeyedLimits: true,
    open: (context) => pgBossEngine(source(), 'nestjs_async').open(context),
    async reset() {
      const database = await openDatabase(source(), 'the test');
      await database.query(EMPTY_TABLES).finally(() => database.close());
    },
  };
}
