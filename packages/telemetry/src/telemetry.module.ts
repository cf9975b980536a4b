import { ConfigurableModuleBuilder, Global, Module } from '@nestjs/common';
import type { DynamicModule } from '@nestjs/common';
import type { DurableJobs } from 'nestjs-async/durable';
import { AsyncRuntime } from 'nestjs-async/extension';
import { loadPeer, runtimeProvider } from 'nestjs-async/internal';
import type { TelemetryModuleOptions } from './telemetry-options.js';
import { Telemetry } from './telemetry.js';

const { ConfigurableModuleClass, MODULE_OPTIONS_TOKEN } =
  new ConfigurableModuleBuilder<TelemetryModuleOptions>().setClassMethodName('forRoot').build();

async function instrument(
  runtime: AsyncRuntime,
  options: TelemetryModuleOptions = {},
  durableJobs?: DurableJobs,
): Promise<Telemetry> {
  const peer = '@opentelemetry/api';
  const api = await loadPeer('TelemetryModule', peer, () => import('@opentelemetry/api'));
  // A second forRoot would otherwise double every span and every count.
  return runtime.shared('telemetry', () => new Telemetry(api, options, runtime, durableJobs));
}

/** Reports every task to OpenTelemetry. The application sets up the SDK and its exporters. */
@Global()
@Module({
  providers: [
    runtimeProvider('TelemetryModule'),
    {
      provide: Telemetry,
      useFactory: instrument,
      inject: [
        AsyncRuntime,
        { token: MODULE_OPTIONS_TOKEN, optional: true },
        { token: Symbol.for('nestjs-async:DurableJobs'), optional: true },
      ],
    },
  ],
})
export class TelemetryModule extends ConfigurableModuleClass {
  static override forRoot(options: TelemetryModuleOptions = {}): DynamicModule {
    return super.forRoot(options);
  }
}
