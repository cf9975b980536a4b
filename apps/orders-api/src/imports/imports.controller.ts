import { randomUUID } from 'node:crypto';
import { Controller, Get, HttpCode, HttpStatus, NotFoundException, Param } from '@nestjs/common';
import { ParseFilePipe, Post, Query, UploadedFile, UseInterceptors } from '@nestjs/common';
import { FileInterceptor } from '@nestjs/platform-express';
import { ApiAcceptedResponse, ApiBody, ApiConsumes } from '@nestjs/swagger';
import { ApiOkResponse, ApiOperation } from '@nestjs/swagger';
import { JobLauncher, type CsvRow } from 'nestjs-async/batch';
import { currentRequest } from '../context/request-context.js';
import { Files } from '../files/files.js';
import { ApiErrors } from '../openapi/api-errors.js';
import { IMPORT, MAX_BAD_ROWS, type ImportParams } from './import.job.js';
import { ImportKey, ImportOptions, ImportReport, Upload } from './imports.dto.js';

@Controller('imports')
export class ImportsController {
  constructor(
    private readonly files: Files,
    private readonly launcher: JobLauncher,
  ) {}

  @Post()
  @HttpCode(HttpStatus.ACCEPTED)
  @UseInterceptors(FileInterceptor('file', { limits: { fileSize: 10_000_000 } }))
  @ApiOperation({ summary: 'Import paid orders from a CSV file' })
  @ApiConsumes('multipart/form-data')
  @ApiBody({ type: Upload })
  @ApiAcceptedResponse({ type: ImportKey, description: 'The batch job has started.' })
  @ApiErrors({ 400: 'There is no file, or no such encoding.', 413: 'The file is over 10 MB.' })
  async start(
    @UploadedFile(new ParseFilePipe()) file: { buffer: Buffer },
    @Query() { encoding }: ImportOptions,
  ): Promise<ImportKey> {
    const params: ImportParams = { fileId: randomUUID(), encoding, ...currentRequest()! };
    await this.files.save(params.fileId, file.buffer);
    const { executionId } = await this.launcher.start(IMPORT, params);
    return { id: executionId };
  }

  @Get(':id')
  @ApiOperation({ summary: 'How many orders have been imported, and which rows were bad' })
  @ApiOkResponse({ type: ImportReport })
  @ApiErrors({ 400: 'The id is not a whole number.', 404: 'There is no such import.' })
  async report(@Param() { id }: ImportKey): Promise<ImportReport> {
    // After a restart or a crash, the import goes on as a new execution.
    const execution = await this.launcher.latestExecution(id);
    if (execution?.job !== IMPORT) throw new NotFoundException(`There is no import ${id}.`);

    const skipped = await this.launcher.skippedItems(execution.id, { limit: MAX_BAD_ROWS });
    return {
      ...(execution.willResume
        ? { status: 'waiting' }
        : { status: execution.status, error: execution.error }),
      imported: execution.steps[0]?.written ?? 0,
      badRows: skipped.items.map(({ position, error, item }) => ({
        row: position as number,
        problem: error.message,
        values: (item as CsvRow | undefined)?.values,
      })),
    };
  }
}
