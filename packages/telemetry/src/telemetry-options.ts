import type { MeterProvider, TracerProvider } from '@opentelemetry/api';
import type { Numeric } from 'nestjs-async';
import { integerFrom, invalidOption, type OptionParser } from 'nestjs-async/internal';

export interface TelemetryModuleOptions {
  /** Default: the one that is registered with `@opentelemetry/api`. */
  tracerProvider?: TracerProvider;
  /** Default: the one that is registered with `@opentelemetry/api`. */
  meterProvider?: MeterProvider;
  /** How many values a metric's label may have. Later ones count as `_OTHER`. Default 200. */
  labelLimit?: Numeric;
}

export const DEFAULT_LABEL_LIMIT = 200;

function providerWith<Provider>(method: keyof Provider & string): OptionParser<Provider> {
  return (value, label) => {
    if (typeof (value as Provider | null)?.[method] === 'function') return value as Provider;
    throw invalidOption(label, `an OpenTelemetry provider, which has ${method}()`, value);
  };
}

export const telemetryOptionParsers = {
  tracerProvider: providerWith<TracerProvider>('getTracer'),
  meterProvider: providerWith<MeterProvider>('getMeter'),
  labelLimit: integerFrom(1),
};
