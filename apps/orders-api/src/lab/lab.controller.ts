import { Controller, Get, HttpCode, HttpStatus, Post, Query } from '@nestjs/common';
import { ApiAcceptedResponse, ApiExtraModels, ApiOkResponse } from '@nestjs/swagger';
import { ApiOperation, getSchemaPath } from '@nestjs/swagger';
import { accepted } from 'nestjs-async';
import { ApiErrors } from '../openapi/api-errors.js';
import { POLICIES } from './lab-executors.js';
import { CallWorkers, LoadQuery, SampleDay, SampleDayQuery } from './lab.dto.js';
import { SupplierAnswer, TrialResult } from './lab.dto.js';
import { LoadGenerator } from './load-generator.js';
import { PolicyTrial } from './policy-trial.js';
import { Suppliers } from './suppliers.js';
import { WorkerProbe } from './worker-probe.js';

@Controller('lab')
export class LabController {
  constructor(
    private readonly probe: WorkerProbe,
    private readonly trial: PolicyTrial,
    private readonly suppliers: Suppliers,
    private readonly load: LoadGenerator,
  ) {}

  @Get('calls')
  @ApiOperation({ summary: 'Which worker runs an injected, a `new` and a self call' })
  @ApiOkResponse({ type: CallWorkers, description: 'null means that it ran in its caller.' })
  async calls(): Promise<CallWorkers> {
    return {
      injected: await this.probe.worker(),
      new: await new WorkerProbe().worker(),
      self: await this.probe.workerOfSelfCall(),
    };
  }

  @Get('policies')
  @ApiOperation({ summary: 'Ten tasks on core 2, max 3, queue 1, under each rejection policy' })
  @ApiExtraModels(TrialResult)
  @ApiOkResponse({
    description: 'By the name of the policy.',
    schema: {
      additionalProperties: { type: 'array', items: { $ref: getSchemaPath(TrialResult) } },
    },
  })
  async policies(): Promise<Record<string, TrialResult[]>> {
    const trials = POLICIES.map(async (policy) => [policy, await this.trial.run(policy)] as const);
    return Object.fromEntries(await Promise.all(trials));
  }

  @Get('fan-out')
  @ApiOperation({ summary: 'Ask four suppliers at once, of which one fails' })
  @ApiOkResponse({ type: [SupplierAnswer] })
  fanOut(): Promise<SupplierAnswer[]> {
    const answers = this.suppliers.names.map((supplier) =>
      this.suppliers.quote(supplier).then(
        (quote) => ({ supplier, ...quote }),
        (error: Error) => ({ supplier, error: error.message }),
      ),
    );
    return Promise.all(answers);
  }

  @Post('load')
  @HttpCode(HttpStatus.ACCEPTED)
  @ApiOperation({ summary: 'Place many orders in the background, to watch at /tasks' })
  @ApiAcceptedResponse({ type: LoadQuery })
  @ApiErrors({ 400: 'orders is out of its range.', 503: 'The queue of 10,000 is full.' })
  async generateLoad(@Query() query: LoadQuery): Promise<LoadQuery> {
    // accepted() waits for a place in the queue and no longer. A full queue answers 503.
    for (let serial = 0; serial < query.orders; serial++) {
      await accepted(this.load.placeOrder(serial));
    }
    return query;
  }

  @Post('settlement')
  @HttpCode(HttpStatus.ACCEPTED)
  @ApiOperation({ summary: 'Make up a past day of orders and settle it, to watch at /tasks' })
  @ApiAcceptedResponse({ type: SampleDay })
  @ApiErrors({ 400: 'orders is out of its range.', 409: 'That day is being settled already.' })
  settleSampleDay(@Query() { orders }: SampleDayQuery): Promise<SampleDay> {
    return this.load.settleSampleDay(orders);
  }
}
