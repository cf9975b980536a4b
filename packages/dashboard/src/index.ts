export type { DashboardOptions, DashboardRequest } from './dashboard-options.js';
export { DashboardModule } from './dashboard.module.js';
