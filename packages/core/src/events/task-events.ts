import { Observable } from 'rxjs';
import { callbackLog } from '../log/callback-log.js';
import type { TaskView } from '../task/task-info.js';
import type { TaskEvent, TaskObserver } from './task-event.js';

/** The application's one stream of task events. Inject it by this class. */
export class TaskEvents {
  // Replaced and never changed, so an observer may leave while an event is being delivered.
  #observers: readonly TaskObserver[] = [];

  readonly stream = new Observable<TaskEvent>((subscriber) =>
    this.observe({ onEvent: (event) => subscriber.next(event) }),
  );

  /** Publishers ask first, so that no event is built while nobody listens. */
  get isObserved(): boolean {
    return this.#observers.length > 0;
  }

  /** @returns a function that removes the observer */
  observe(observer: TaskObserver): () => void {
    this.#observers = [...this.#observers, observer];
    return () => {
      this.#observers = this.#observers.filter((other) => other !== observer);
    };
  }

  publish(event: TaskEvent): void {
    for (const observer of this.#observers) {
      try {
        observer.onEvent(event);
      } catch (error) {
        callbackLog.error('observer', `A task observer failed on '${event.type}'`, error);
      }
    }
  }

  /** Runs a task's body inside every observer's `around`. */
  surround<Result>(task: TaskView, body: () => Result): Result {
    return this.#observers.reduceRight(
      (run, observer) => (observer.around ? () => observer.around!(task, run) : run),
      body,
    )();
  }
}
