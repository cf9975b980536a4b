import { Body, Controller, Get, Put } from '@nestjs/common';
import { ApiOkResponse, ApiOperation } from '@nestjs/swagger';
import { ApiErrors } from '../openapi/api-errors.js';
import { GatewayBehaviour, GatewayCall } from './gateway.dto.js';
import { StandInGateway } from './stand-in-gateway.js';

@Controller('gateway')
export class GatewayController {
  constructor(private readonly gateway: StandInGateway) {}

  @Put()
  @ApiOperation({ summary: 'Make the stand-in gateway slow, flaky or well again' })
  @ApiOkResponse({ type: GatewayBehaviour })
  @ApiErrors({ 400: 'A number is out of its range.' })
  behave(@Body() behaviour: GatewayBehaviour): GatewayBehaviour {
    this.gateway.behaviour = behaviour;
    return behaviour;
  }

  @Get('calls')
  @ApiOperation({ summary: 'The latest calls that the stand-in gateway has answered' })
  @ApiOkResponse({ type: [GatewayCall], description: 'At most 200, the oldest first.' })
  calls(): GatewayCall[] {
    return this.gateway.calls;
  }
}
