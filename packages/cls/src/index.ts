export { clsPropagator, type ClsPropagatorOptions } from './cls-propagator.js';
export { withTransactionEvents } from './with-transaction-events.js';
