import { Body, Controller, Get, Put } from '@nestjs/common';
import { ApiOperation } from '@nestjs/swagger';
import { GatewayBehaviour } from './gateway.dto.js';
import { StandInGateway, type GatewayCall } from './stand-in-gateway.js';

@Controller('gateway')
export class GatewayController {
  constructor(private readonly gateway: StandInGateway) {}

  @Put()
  @ApiOperation({ summary: 'Make the stand-in gateway slow, flaky or well again' })
  behave(@Body() behaviour: GatewayBehaviour): GatewayBehaviour {
    this.gateway.behaviour = behaviour;
    return behaviour;
  }

  @Get('calls')
  @ApiOperation({ summary: 'The latest calls that the stand-in gateway has answered' })
  calls(): GatewayCall[] {
    return this.gateway.calls;
  }
}
