import { NestFactory } from '@nestjs/core';
import { DocumentBuilder, SwaggerModule } from '@nestjs/swagger';
import { Logger } from 'nestjs-pino';
import { AppModule } from './app.module.js';
import { Settings } from './settings/settings.js';

console.log('Starting. The first time, creating the database takes some seconds.');
const app = await NestFactory.create(AppModule, { logger: ['warn'] });
app.enableShutdownHooks();

const api = new DocumentBuilder().setTitle('Orders API').setDescription('The nestjs-async demo');
SwaggerModule.setup('docs', app, () => SwaggerModule.createDocument(app, api.build()));

// The switch comes after init, to spare the reader a line for each route.
await app.init();
app.useLogger(app.get(Logger));
await app.listen(app.get(Settings).PORT, '127.0.0.1');

const url = await app.getUrl();
const json = `-H 'content-type: application/json'`;
console.log(`
Listening on ${url}

  Place an order (add ?notify=sync to wait for the gateway, or ?rollback=true):
    curl ${url}/orders ${json} -d '{"customer":"c-1","item":"tea","quantity":1}'
  See what reached the gateway, then make it fail:
    curl ${url}/gateway/calls
    curl -X PUT ${url}/gateway ${json} -d '{"failureRate":1}'
  Open the dashboard at ${url}/tasks, and give it something to show:
    curl -X POST ${url}/lab/load
    curl -X POST ${url}/lab/settlement
  Every route is in Swagger UI, at ${url}/docs
`);
