import { AsyncConfigurationError } from 'nestjs-async';
import { processWide } from 'nestjs-async/internal';
import { hiddenField } from './hidden-field.js';
import type { HandleDescription, TransactionAdapter } from './transaction-adapter.js';
import { TransactionScope } from './transaction-scope.js';

const known = processWide('transaction-scopes', () => ({
  /** The newest scope for each `id` of a description. */
  byId: hiddenField<TransactionScope>(),
  /** So that a handle of a user's adapter is understood wherever it turns up. */
  adapters: hiddenField<TransactionAdapter>(),
  count: 0,
}));

export const isObject = (value: unknown): value is object => Object(value) === value;

/** The innermost scope with this `id` that passes the test. */
function findScope(
  id: object,
  matches: (scope: TransactionScope) => boolean,
): TransactionScope | undefined {
  let scope = known.byId.get(id);
  while (scope?.description.id === id && !matches(scope)) scope = scope.parent;
  return scope?.description.id === id ? scope : undefined;
}

export const newestScope = (id: object): TransactionScope | undefined => known.byId.get(id);

export const unendedScope = (id: object): TransactionScope | undefined =>
  findScope(id, (scope) => !scope.hasEnded);

export const openScope = (id: object): TransactionScope | undefined =>
  findScope(id, (scope) => scope.isOpen && !scope.hasEnded);

/** Whether it is a savepoint of a transaction that is not known, or has ended. */
export const isOrphan = ({ id, parent }: HandleDescription): boolean =>
  !!parent && !openScope(id) && !openScope(parent);

/** The scope that a new handle is a savepoint of, by its own account. */
export function parentOf({ id, parent }: HandleDescription): TransactionScope | undefined {
  const scope = openScope(id) ?? (parent && openScope(parent));
  if (scope || !parent) return scope;
  throw new AsyncConfigurationError(
    'A savepoint was opened in a transaction that is not known or has ended, so its outcome ' +
      'cannot be told. Call trackTransactionsOf(orm) before the first transaction, or wrap the ' +
      'outer transaction in trackTransaction() too.',
  );
}

export function addScope(
  handle: unknown,
  description: HandleDescription,
  parent: TransactionScope | undefined,
  adapter: TransactionAdapter | undefined,
): TransactionScope {
  const scope = new TransactionScope(handle, description, parent, ++known.count);
  known.byId.set(description.id, scope);
  if (adapter && isObject(handle)) known.adapters.set(handle, adapter);
  return scope;
}

export const rememberedAdapter = (handle: object): TransactionAdapter | undefined =>
  known.adapters.get(handle);

/** Returns a test of whether a scope was added after this call. */
export function addedFromNow(): (scope: TransactionScope) => boolean {
  const { count } = known;
  return (scope) => scope.serial > count;
}
