import { Module } from '@nestjs/common';
import { Forecaster } from './forecaster.js';
import { ReportsController } from './reports.controller.js';
import { Sampler } from './sampler.js';

@Module({ controllers: [ReportsController], providers: [Forecaster, Sampler] })
export class ReportsModule {}
