// No adapter imports its library: each is optional, and may be installed under another name.
import { hasMethods, invalidOption, type OptionParser } from 'nestjs-async/internal';
import { isObject, rememberedAdapter } from '../known-scopes.js';
import type { TransactionAdapter } from '../transaction-adapter.js';
import { drizzle } from './drizzle.js';
import { DRIVERS } from './drivers.js';
import { knex } from './knex.js';
import { kysely } from './kysely.js';
import { mikroOrm } from './mikro-orm.js';
import { prisma } from './prisma.js';
import { sequelize } from './sequelize.js';
import type { OrmAdapter } from './support.js';
import { typeOrm } from './typeorm.js';

const BUILT_IN: readonly TransactionAdapter[] = [
  prisma,
  typeOrm,
  drizzle,
  kysely,
  knex,
  sequelize,
  mikroOrm,
  ...DRIVERS,
];

const ORMS = BUILT_IN.filter((adapter): adapter is OrmAdapter => 'isProvider' in adapter);

export const parseAdapter: OptionParser<TransactionAdapter> = (value, label) => {
  if (hasMethods(value, 'isHandle', 'describe')) return value as TransactionAdapter;
  throw invalidOption(label, 'a TransactionAdapter, with isHandle() and describe()', value);
};

export function adapterOfHandle(
  handle: unknown,
  own?: TransactionAdapter,
): TransactionAdapter | undefined {
  if (!isObject(handle)) return undefined;
  if (own && parseAdapter(own, 'The option adapter').isHandle(handle)) return own;
  return rememberedAdapter(handle) ?? BUILT_IN.find((adapter) => adapter.isHandle(handle));
}

export function adapterOfOrm(
  orm: unknown,
  own?: TransactionAdapter,
): TransactionAdapter | undefined {
  if (!isObject(orm)) return undefined;
  if (own?.track && (own.isOrm?.(orm) ?? true)) return own;
  return BUILT_IN.find((adapter) => adapter.isOrm?.(orm));
}

export function adapterOfProvider(instance: unknown): OrmAdapter | undefined {
  if (!isObject(instance)) return undefined;
  const adapter = ORMS.find((each) => each.isProvider(instance));
  // The methods of a frozen instance cannot be replaced.
  return adapter && Object.isExtensible(instance) ? adapter : undefined;
}
