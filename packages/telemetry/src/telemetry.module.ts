import { Module } from '@nestjs/common';
import { defineCompanion, loadPeer } from 'nestjs-async/internal';
import type { TelemetryModuleOptions } from './telemetry-options.js';
import { Telemetry } from './telemetry.js';

/** Reports every task to OpenTelemetry. The application sets up the SDK and its exporters. */
@Module({})
export class TelemetryModule extends defineCompanion<TelemetryModuleOptions>({
  name: 'TelemetryModule',
  async create(runtime, options) {
    const peer = '@opentelemetry/api';
    const api = await loadPeer('TelemetryModule', peer, () => import('@opentelemetry/api'));
    return new Telemetry(api, options, runtime);
  },
}) {}
