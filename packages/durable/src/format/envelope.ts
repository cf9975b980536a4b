export const FORMAT_VERSION = 1;

export interface Payload {
  /** The arguments and the context, as devalue's text. */
  readonly payload: string;
  /** The classes that `payload` names, if there are any. */
  readonly classes?: readonly string[];
}

/**
 * What a pg-boss job holds. Later versions must keep `crashes` and `claims` as they are, because a
 * worker that cannot read a job still updates them when it hands the job back.
 */
export interface Envelope extends Payload {
  readonly v: number;
  /** For `currentTask()`. The row's id will not do: a dead letter is retried in a new row. */
  readonly id: string;
  readonly name: string;
  /** The number of the next attempt. */
  readonly attempt: number;
  /** Workers that had died on this attempt when the job was last handed back. */
  readonly crashes: number;
  /** How often the job had been claimed by then. Each claim since has ended in a crash. */
  readonly claims: number;
}

export const UNTRIED = { attempt: 1, crashes: 0, claims: 0 } as const;
