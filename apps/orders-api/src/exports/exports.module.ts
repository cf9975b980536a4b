import { Module } from '@nestjs/common';
import { FilesModule } from '../files/files.module.js';
import { Exporter } from './exporter.js';
import { ExportsController } from './exports.controller.js';

@Module({ imports: [FilesModule], controllers: [ExportsController], providers: [Exporter] })
export class ExportsModule {}
