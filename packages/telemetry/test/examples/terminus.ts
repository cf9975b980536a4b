import { Controller, Get, Module } from '@nestjs/common';
import { HealthCheckService, HealthIndicatorService, TerminusModule } from '@nestjs/terminus';
import { InjectExecutor, TaskExecutor } from 'nestjs-async';

@Controller('health')
class HealthController {
  constructor(
    private readonly health: HealthCheckService,
    private readonly indicators: HealthIndicatorService,
    @InjectExecutor('mail') private readonly mail: TaskExecutor,
  ) {}

  @Get('ready')
  ready() {
    return this.health.check([() => this.hasRoom(this.mail)]);
  }

  private hasRoom(executor: TaskExecutor) {
    const { active, queued } = executor.stats();
    const { maxPoolSize, queueCapacity } = executor.limits;
    const isSaturated = active + queued >= 0.9 * (maxPoolSize + queueCapacity);
    const indicator = this.indicators.check(executor.name);
    return isSaturated ? indicator.down({ active, queued }) : indicator.up({ active, queued });
  }
}

@Module({ imports: [TerminusModule], controllers: [HealthController] })
export class HealthModule {}
