export { alsPropagator, type AlsPropagatorOptions } from './als-propagator.js';
export { ContextPropagationModule } from './context-propagation.module.js';
export type { ContextPropagationOptions, Propagator } from './context-propagation.module.js';
