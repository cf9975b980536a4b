import { Injectable } from '@nestjs/common';
import { trace } from '@opentelemetry/api';
import { Async, Recover, Retryable } from 'nestjs-async';

export class SmtpError extends Error {
  readonly password = 'secret';
}

@Injectable()
export class Mailer {
  @Async('mail')
  async send(_text: string, gate?: Promise<void>) {
    await gate;
    trace.getTracer('smtp').startSpan('smtp').end();
  }

  @Async()
  @Retryable({ maxAttempts: 3, backoff: { delay: 1 } })
  async fail(error: unknown) {
    throw error;
  }

  @Async({ timeout: 1 })
  async hang(gate: Promise<void>) {
    await gate;
  }
}

@Injectable()
export class Lookup {
  @Retryable({ maxAttempts: 2, backoff: { delay: 1 } })
  async find(): Promise<string> {
    throw new SmtpError('down');
  }

  @Recover(SmtpError)
  async fallback() {
    return 'cached';
  }
}

export const executors = { mail: { concurrency: 1, queueCapacity: 2 } };
