import { Module } from '@nestjs/common';
import { RabbitMqPublisher } from './rabbitmq-publisher.js';
import { RabbitMqQueue } from './rabbitmq-queue.js';

@Module({ providers: [RabbitMqPublisher, RabbitMqQueue] })
export class RabbitMqModule {}
