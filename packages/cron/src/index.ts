// The cron dialect and the rules for clock changes. It promises nothing, and may change in any release.

export { parseCron, type CronPattern } from './cron-pattern.js';
export { CronSchedule, parseSchedule } from './cron-schedule.js';
export { parseZone, TimeZone } from './time-zone.js';
export { DAY, HOUR, MINUTE, SECOND } from './time.js';
