import { Module } from '@nestjs/common';
import { GatewayModule } from '../gateway/gateway.module.js';
import { RemindersController } from './reminders.controller.js';
import { Reminders } from './reminders.js';

@Module({ imports: [GatewayModule], controllers: [RemindersController], providers: [Reminders] })
export class RemindersModule {}
