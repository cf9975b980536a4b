import { Injectable, Module } from '@nestjs/common';
import { Async } from 'nestjs-async';

function burn(millis: number): Promise<void> {
  const end = performance.now() + millis;
  while (performance.now() < end);
  return Promise.resolve();
}

@Injectable()
export class Cruncher {
  @Async('cpu')
  echo(value: unknown): Promise<unknown> {
    return Promise.resolve(value);
  }

  @Async('cpu')
  burnOnThread(millis: number): Promise<void> {
    return burn(millis);
  }

  @Async()
  burnInProcess(millis: number): Promise<void> {
    return burn(millis);
  }
}

@Module({ providers: [Cruncher], exports: [Cruncher] })
export default class CpuModule {}
