import { Controller, Get } from '@nestjs/common';
import { ApiOperation } from '@nestjs/swagger';
import { HealthCheck, HealthCheckService, HealthIndicatorService } from '@nestjs/terminus';
import type { HealthCheckResult, HealthIndicatorResult } from '@nestjs/terminus';
import { DurableJobs } from 'nestjs-async/durable';

@Controller('health')
export class HealthController {
  constructor(
    private readonly health: HealthCheckService,
    private readonly indicators: HealthIndicatorService,
    private readonly jobs: DurableJobs,
  ) {}

  @Get()
  @HealthCheck()
  @ApiOperation({ summary: "Whether the jobs' store answers, and this instance's workers move" })
  check(): Promise<HealthCheckResult> {
    return this.health.check([() => this.checkJobs()]);
  }

  private async checkJobs(): Promise<HealthIndicatorResult> {
    const { ok, ...details } = await this.jobs.health();
    const indicator = this.indicators.check('jobs');
    return ok ? indicator.up(details) : indicator.down(details);
  }
}
