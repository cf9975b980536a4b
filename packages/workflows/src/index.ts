export { currentWorkflow, type CurrentWorkflow } from './current-workflow.js';
export type { JoinOptions, SignalClass, WaitOptions } from './current-workflow.js';
export { Step, Workflow, type StepOptions, type WorkflowOptions } from './decorators.js';
export { JoinFailedError, WorkflowLimitError } from './errors.js';
export { WorkflowMismatchError, WorkflowUsageError } from './errors.js';
export type { ChildCounts } from 'nestjs-async/internal/engine';
