export type { Page } from 'nestjs-async/internal';

export interface PageRequest {
  readonly limit: number;
  /** The `next` of the page before. Text that cannot be one is refused with `invalidOption`. */
  readonly after?: string;
}
