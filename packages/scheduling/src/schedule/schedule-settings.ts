import { AsyncConfigurationError } from 'nestjs-async';
import { readOptions } from 'nestjs-async/internal';
import { CronSchedule, TimeZone } from 'nestjs-async/internal/cron';
import { scheduleOptionParsers, type ModuleSettings } from '../scheduling-options.js';
import type { Trigger } from '../trigger.js';

type Options = ReturnType<typeof readOptions<typeof scheduleOptionParsers>>;

/** Options as they were given, and the label that names them in an error. */
export type OptionSource = readonly [given: unknown, label: string];

export interface ScheduleSettings {
  /** What the rest was derived from. */
  readonly options: Options;
  readonly trigger: Trigger;
  readonly isLocked: boolean;
}

const TRIGGERS = ['cron', 'fixedDelay', 'fixedRate'] as const;

/**
 * Later sources win over earlier ones.
 *
 * @param owner names the schedule in an error
 */
export function readScheduleSettings(
  owner: string,
  sources: readonly OptionSource[],
  module: ModuleSettings,
  base: Options = {},
): ScheduleSettings {
  const refuse = (problem: string): never => {
    throw new AsyncConfigurationError(`${owner} ${problem}.`);
  };
  const options = sources
    .map(([given, label]) => readOptions(given, scheduleOptionParsers, label))
    .reduce(override, base);

  const chosen = TRIGGERS.filter((name) => options[name] !== undefined);
  if (chosen.length > 1) refuse(`has ${chosen.join(' and ')}. Keep one`);
  // An unset variable beside initialDelay must not turn a repeating schedule into a single run.
  const unset = TRIGGERS.find((name) => sources.some(([given]) => name in (given as object)));
  if (chosen.length === 0 && unset) refuse(`has no schedule, because its ${unset} is undefined`);

  const trigger = triggerOf(options, module, refuse);
  const hasStore = module.lockStore !== undefined;
  const isLocked = hasStore && options.lock !== false;
  if (options.overlap && trigger.kind === 'fixedDelay') {
    refuse('has overlap, but fixedDelay waits for the end of each run. Use fixedRate');
  }
  if (options.catchUp && options.lock === false) {
    refuse('has catchUp, which needs the lock to know what has run. Remove lock: false');
  }
  const needsStore = (['lock', 'catchUp'] as const).find((name) => options[name]);
  if (needsStore && !hasStore && module.enabled !== false) {
    refuse(`has ${needsStore}, which needs a store. Give SchedulingModule.forRoot() a lockStore`);
  }
  return { options, trigger, isLocked };
}

/** Another kind of trigger replaces the old one, together with the options of the old kind. */
function override(base: Options, later: Options): Options {
  const kept = { ...base };
  if (TRIGGERS.some((name) => later[name] !== undefined)) {
    const ofOtherKind = later.cron ? (['initialDelay'] as const) : (['zone', 'catchUp'] as const);
    for (const name of [...TRIGGERS, ...ofOtherKind]) delete kept[name];
  }
  return { ...kept, ...later };
}

function triggerOf(
  options: Options,
  module: ModuleSettings,
  refuse: (problem: string) => never,
): Trigger {
  const { cron, zone, fixedDelay, fixedRate, initialDelay } = options;
  if (cron) {
    if (initialDelay !== undefined) refuse('has cron and initialDelay. Remove initialDelay');
    const schedule = new CronSchedule(cron, zone ?? module.zone ?? new TimeZone());
    if (!cron.isDisabled && !cron.hasMatches) {
      refuse(`has the cron '${cron.expression}', whose date never comes. For no runs, write '-'`);
    }
    return { kind: 'cron', schedule };
  }
  const period = fixedRate ?? fixedDelay;
  if (period === undefined && initialDelay === undefined) {
    return refuse(
      'has no schedule. Give it cron, fixedDelay, fixedRate or initialDelay, ' +
        'in the code or under its name in SchedulingModule.forRoot({ jobs })',
    );
  }
  const forCron = (['zone', 'catchUp'] as const).find((name) => options[name]);
  if (forCron) refuse(`has ${forCron}, which applies to cron only. Remove it`);
  if (period === undefined) return { kind: 'once', initialDelay: initialDelay! };
  return { kind: fixedRate ? 'fixedRate' : 'fixedDelay', period, initialDelay: initialDelay ?? 0 };
}
