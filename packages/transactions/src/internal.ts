// What this package's own companions need of transactions. It promises nothing, and may change in
// any release.

export { watchTransactions, type TransactionWatcher } from './transaction-watcher.js';
