import { Injectable } from '@nestjs/common';
import { Async, currentTask } from 'nestjs-async';

@Injectable()
export class WorkerProbe {
  /** The worker that runs this call, or `null` if it runs in its caller. */
  @Async()
  worker(): Promise<string | null> {
    return Promise.resolve(currentTask()?.worker ?? null);
  }

  /** `this` is the object itself and not its proxy, so `@Async` does not apply. */
  workerOfSelfCall(): Promise<string | null> {
    // eslint-disable-next-line nestjs-async/no-self-call -- it shows the trap
    return this.worker();
  }
}
