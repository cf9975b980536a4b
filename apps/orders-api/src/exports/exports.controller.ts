import { BadRequestException, ConflictException, NotFoundException } from '@nestjs/common';
import { Body, Controller, Delete, Get, HttpCode, HttpStatus } from '@nestjs/common';
import { Param, Post, Put, Sse, StreamableFile, type MessageEvent } from '@nestjs/common';
import { ApiAcceptedResponse, ApiOkResponse, ApiOperation } from '@nestjs/swagger';
import { AsyncConfigurationError } from 'nestjs-async';
import { DurableJobs, enqueued, StoredSchedules, type JobRecord } from 'nestjs-async/durable';
import { map, type Observable } from 'rxjs';
import { Files } from '../files/files.js';
import { ApiErrors } from '../openapi/api-errors.js';
import { EXPORT_QUEUE, Exporter } from './exporter.js';
import { ExportKey, ExportStatus, ExportTiming, NextExport } from './exports.dto.js';
import type { ExportProgress, ExportResult } from './exports.dto.js';

const BAD_ID = { 400: 'The id is not a UUID.', 404: 'No such export is kept.' };

/** An export's state, progress and result are those of its job, so it needs no table. */
@Controller('exports')
export class ExportsController {
  constructor(
    private readonly exporter: Exporter,
    private readonly files: Files,
    private readonly jobs: DurableJobs,
    private readonly schedules: StoredSchedules,
  ) {}

  @Post()
  @HttpCode(HttpStatus.ACCEPTED)
  @ApiOperation({ summary: 'Start an export of all orders' })
  @ApiAcceptedResponse({ type: ExportKey, description: 'The job is stored.' })
  start(): Promise<ExportKey> {
    return enqueued(this.exporter.exportOrders());
  }

  @Get(':id')
  @ApiOperation({ summary: 'How far an export is, and its result' })
  @ApiOkResponse({ type: ExportStatus })
  @ApiErrors(BAD_ID)
  async status(@Param() { id }: ExportKey): Promise<ExportStatus> {
    const job = await this.jobs.get(id);
    if (job?.queue !== EXPORT_QUEUE) throw new NotFoundException(`There is no export ${id}.`);
    return statusOf(job);
  }

  @Sse(':id/events')
  @ApiOperation({ summary: 'The same as server-sent events, one for each change, until it ends' })
  @ApiOkResponse({ content: { 'text/event-stream': { schema: { type: 'string' } } } })
  @ApiErrors(BAD_ID)
  async events(@Param() key: ExportKey): Promise<Observable<MessageEvent>> {
    await this.status(key); // The id of a payment must not show that payment.
    return this.jobs.watch(key.id).pipe(map((job) => ({ data: statusOf(job) })));
  }

  @Get(':id/file')
  @ApiOperation({ summary: 'Download a completed export' })
  @ApiOkResponse({ content: { 'text/csv': { schema: { type: 'string' } } } })
  @ApiErrors({ ...BAD_ID, 409: 'It has not completed.' })
  async download(@Param() key: ExportKey): Promise<StreamableFile> {
    const { state } = await this.status(key);
    if (state !== 'completed') throw new ConflictException(`The export is ${state}.`);
    return new StreamableFile(await this.files.read(key.id), {
      type: 'text/csv; charset=utf-8',
      disposition: 'attachment; filename="orders.csv"',
    });
  }

  @Delete(':id')
  @ApiOperation({ summary: 'Cancel an export, whether it waits or runs' })
  @ApiOkResponse({ type: ExportStatus })
  @ApiErrors({ ...BAD_ID, 409: 'It has finished already.' })
  async cancel(@Param() key: ExportKey): Promise<ExportStatus> {
    await this.status(key); // The id of a payment must not cancel that payment.
    if (!(await this.jobs.cancel(key.id))) throw new ConflictException('The export has finished.');
    return this.status(key);
  }

  @Put('schedule')
  @ApiOperation({ summary: 'Export regularly. The schedule is stored, and replaces the last one' })
  @ApiOkResponse({ type: NextExport })
  @ApiErrors({ 400: 'The cron expression or the zone is not valid.' })
  async schedule(@Body() { cron, zone }: ExportTiming): Promise<NextExport> {
    try {
      // eslint-disable-next-line @typescript-eslint/unbound-method -- it names the job, and is not called
      const method = this.exporter.exportOrders;
      const { nextRunAt } = await this.schedules.upsert('export', { cron, zone }, method);
      return { nextRunAt };
    } catch (error) {
      throw error instanceof AsyncConfigurationError
        ? new BadRequestException(error.message)
        : error;
    }
  }
}

function statusOf({ id, state, progress, result, error }: JobRecord): ExportStatus {
  return {
    id,
    state,
    progress: progress as ExportProgress | undefined,
    result: result as ExportResult | undefined,
    error: error?.message,
  };
}
