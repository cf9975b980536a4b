import { Module } from '@nestjs/common';
import { currentTask } from 'nestjs-async';
import { LoggerModule, type Params } from 'nestjs-pino';
import { destination } from 'pino';
import { currentRequest } from '../context/request-context.js';
import { Settings } from '../settings/settings.js';

function currentRequestAndTask(): object {
  const task = currentTask();
  return { ...currentRequest(), task: task?.name, worker: task?.worker };
}

/** JSON lines on stdout, each with its request and its task. */
@Module({
  imports: [
    LoggerModule.forRootAsync({
      inject: [Settings],
      useFactory: (settings: Settings): Params => ({
        pinoHttp: [
          { level: settings.LOG_LEVEL, mixin: currentRequestAndTask },
          // A buffer could lose the last lines of a shutdown, which name the unfinished tasks.
          destination({ sync: true }),
        ],
        // No access log, so that the tasks' lines stand out.
        forRoutes: [],
      }),
    }),
  ],
})
export class LoggingModule {}
