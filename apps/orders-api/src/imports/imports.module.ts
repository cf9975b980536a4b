import { Module } from '@nestjs/common';
import { FilesModule } from '../files/files.module.js';
import { ImportJob } from './import.job.js';
import { ImportsController } from './imports.controller.js';

@Module({ imports: [FilesModule], controllers: [ImportsController], providers: [ImportJob] })
export class ImportsModule {}
