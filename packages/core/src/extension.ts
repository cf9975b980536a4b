// The seams that companions plug into. An application needs none of this.

export { AsyncRuntime, type ExecutorBackendFactory } from './async-runtime.js';
export { annotate, type Annotation } from './method/annotation.js';
export type { ContextDestination, ContextPropagator } from './seams/contexts.js';
export type { ContextSnapshot, PortableContext } from './seams/contexts.js';
export type { BackendTask, Executor, ExecutorBackend } from './seams/executors.js';
export type { LifecycleParticipant } from './seams/lifecycle.js';
export type { DiscoveredProvider, MethodInterceptor, TaskMethod } from './seams/methods.js';
export type { OfferMap } from './seams/offers.js';
export type { MethodCall, StartedTask, StartOptions, Tasks } from './seams/tasks.js';
export type { TaskJob } from './task/current-task.js';
