import { Injectable } from '@nestjs/common';
import { currentTask } from 'nestjs-async';
import { JobAlreadyCompletedError, JobAlreadyRunningError, JobLauncher } from 'nestjs-async/batch';
import { Scheduled } from 'nestjs-async/scheduling';
import { PinoLogger } from 'nestjs-pino';
import { OrderDays } from './order-days.js';
import { SETTLEMENT } from './settlement.job.js';

@Injectable()
export class NightlySettlement {
  constructor(
    private readonly days: OrderDays,
    private readonly launcher: JobLauncher,
    private readonly logger: PinoLogger,
  ) {}

  /** At 03:00 (SETTLEMENT_CRON): settles yesterday, and any day that was left unfinished. */
  @Scheduled({ name: 'settle', zone: 'UTC', catchUp: true })
  async settle(): Promise<void> {
    const { scheduledFor, fencingToken } = currentTask()!;
    this.logger.info({ scheduledFor, fencingToken }, 'Settlement started');

    for (const day of await this.days.unsettled()) {
      try {
        const { status, steps, error } = await this.launcher.run(SETTLEMENT, { day });
        if (status === 'failed') throw error;
        this.logger.info({ day, status, steps }, 'Settlement ended');
        if (status === 'stopped') return;
      } catch (error) {
        const isTaken =
          error instanceof JobAlreadyRunningError || error instanceof JobAlreadyCompletedError;
        if (!isTaken) throw error;
        this.logger.warn({ day }, error.message);
      }
    }
  }
}
