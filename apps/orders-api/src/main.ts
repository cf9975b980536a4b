import { NestFactory } from '@nestjs/core';
import { SwaggerModule } from '@nestjs/swagger';
import { Logger } from 'nestjs-pino';
import { AppModule } from './app.module.js';
import { describeApi } from './openapi/openapi-document.js';
import { Settings } from './settings/settings.js';

console.log('Starting. The first time, creating the database takes some seconds.');
const app = await NestFactory.create(AppModule, { logger: ['warn'] });
app.enableShutdownHooks();

SwaggerModule.setup('docs', app, () => describeApi(app));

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
  Export the orders, and follow the id that comes back:
    curl -X POST ${url}/exports
  Import a file that has bad rows, and ask for the report:
    curl ${url}/imports -F file=@apps/orders-api/orders.csv
  Every route is in Swagger UI, at ${url}/docs
`);
