export type { TelemetryModuleOptions } from './telemetry-options.js';
export { TelemetryModule } from './telemetry.module.js';
