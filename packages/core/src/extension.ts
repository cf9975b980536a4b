// The seams that companions plug into. An application needs none of this.

export { AsyncRuntime } from './async-runtime.js';
export type { OfferMap } from './companion/offers.js';
export type { MethodCall, StartedTask, StartOptions, Tasks } from './companion/tasks.js';
export type {
  ContextDestination,
  ContextPropagator,
  ContextSnapshot,
  PortableContext,
} from './context/context-carrier.js';
export type {
  BackendTask,
  ExecutorBackend,
  ExecutorBackendFactory,
} from './executor/executor-options.js';
export type { LifecycleParticipant } from './lifecycle/lifecycle.js';
export { annotate, type Annotation } from './method/annotation.js';
export type { DiscoveredProvider } from './method/discovery.js';
export type { MethodInterceptor } from './method/method-dispatcher.js';
export type { TaskMethod } from './method/task-method.js';
