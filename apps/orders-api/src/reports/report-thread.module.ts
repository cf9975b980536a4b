import { Module } from '@nestjs/common';
import { clsPropagator } from 'nestjs-async/cls';
import { ContextPropagationModule } from 'nestjs-async/context';
import { Forecaster } from './forecaster.js';
import { Sampler } from './sampler.js';

/** What each thread of the pool boots. It has no database: PGlite allows only one user. */
@Module({
  imports: [ContextPropagationModule.forRoot({ propagators: [clsPropagator()] })],
  providers: [Forecaster, Sampler],
})
export default class ReportThreadModule {}
