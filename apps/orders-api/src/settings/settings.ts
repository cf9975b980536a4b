import { plainToInstance, Transform } from 'class-transformer';
import { IsIn, IsOptional, IsUrl, Matches } from 'class-validator';
import { ParseWhole, problemsOf } from '../validation/validators.js';

const HTTP_URL = { protocols: ['http', 'https'], require_protocol: true, require_tld: false };

/** The environment's variables, with their defaults. The library checks durations and crons. */
export class Settings {
  @ParseWhole(0, 65_535)
  readonly PORT: number = 3000;

  @Transform(({ value }) => String(value).toLowerCase())
  @IsIn(['trace', 'debug', 'info', 'warn', 'error', 'fatal', 'silent'])
  readonly LOG_LEVEL: string = 'info';

  @IsOptional()
  @Matches(/^postgres(ql)?:\/\//, { message: 'DATABASE_URL must start with postgres://' })
  readonly DATABASE_URL?: string;

  @ParseWhole(2, 1_000_000)
  readonly DATABASE_POOL_SIZE: number = 10;

  @ParseWhole(1, 3_600_000)
  readonly DATABASE_TIMEOUT_MILLIS: number = 60_000;

  @IsOptional()
  @Matches(/^rediss?:\/\//, { message: 'REDIS_URL must start with redis:// or rediss://' })
  readonly REDIS_URL?: string;

  readonly REDIS_PREFIX: string = 'orders-api';

  readonly DATA_DIR: string = '.data';

  @ParseWhole(0, 1_000_000)
  readonly WORK_MILLIS: number = 90;

  @IsOptional()
  @IsUrl(HTTP_URL)
  readonly NOTIFY_URL?: string;

  @IsOptional()
  @IsUrl(HTTP_URL)
  readonly PAYMENT_URL?: string;

  @IsOptional()
  @IsUrl(HTTP_URL)
  readonly REFUND_URL?: string;

  @IsOptional()
  @IsUrl(HTTP_URL)
  readonly WEBHOOK_URL?: string;

  @IsOptional()
  @IsUrl(HTTP_URL)
  readonly REMINDER_URL?: string;

  @ParseWhole(1, 3_600_000)
  readonly GATEWAY_TIMEOUT_MILLIS: number = 10_000;

  @ParseWhole(1, 1_000_000)
  readonly NOTIFY_CONCURRENCY: number = 32;

  /** 32 workers clear 1,000 calls of 560 ms in 18 s, which is inside the shutdown timeout. */
  @ParseWhole(0, 1_000_000)
  readonly NOTIFY_QUEUE_CAPACITY: number = 1000;

  @ParseWhole(1, 1_000_000)
  readonly PAYMENT_CONCURRENCY: number = 16;

  @IsOptional()
  @Matches(/^amqps?:\/\//, { message: 'AMQP_URL must start with amqp:// or amqps://' })
  readonly AMQP_URL?: string;

  readonly AMQP_QUEUE: string = 'orders';

  @IsOptional()
  @Matches(/^[\w.-]+:\d+(\s*,\s*[\w.-]+:\d+)*$/, {
    message: 'KAFKA_BROKERS must be host:port, or several of those with commas between',
  })
  readonly KAFKA_BROKERS?: string;

  /** How long a schedule's lock or a batch job stays with an instance that has died. */
  readonly LEASE: string = '20s';

  readonly SHUTDOWN_TIMEOUT: string = '25s';

  readonly SWEEP_INTERVAL: string = '30s';

  readonly SETTLEMENT_CRON: string = '0 0 3 * * *';

  @ParseWhole(1, 1_000_000)
  readonly SETTLEMENT_CHUNK_SIZE: number = 1000;
}

/** A blank variable counts as unset. */
export function readSettings(environment: NodeJS.ProcessEnv): Settings {
  const given = Object.entries(environment)
    .map(([name, value]) => [name, value?.trim()])
    .filter(([, value]) => value);
  const settings = plainToInstance(Settings, Object.fromEntries(given) as object);
  const problems = problemsOf(settings);
  if (problems) throw new Error(`Check the environment: ${problems}.`);
  return settings;
}
