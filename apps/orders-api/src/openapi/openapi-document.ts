import type { INestApplication } from '@nestjs/common';
import { DocumentBuilder, SwaggerModule, type OpenAPIObject } from '@nestjs/swagger';

export function describeApi(app: INestApplication): OpenAPIObject {
  const api = new DocumentBuilder()
    .setTitle('Orders API')
    .setDescription('The nestjs-async demo. Watch its work on the [dashboard](/tasks).');
  return SwaggerModule.createDocument(app, api.build());
}
