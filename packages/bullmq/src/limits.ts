import { AsyncConfigurationError } from 'nestjs-async';
import type { MethodDeclaration } from 'nestjs-async/internal/engine';

/** The cluster-wide limits that this process has declared, by the key that their jobs have. */
export class Limits {
  readonly #concurrency: Record<string, number> = {};
  readonly #rate: Record<string, { interval: number; tolerance: number }> = {};
  /** As the scripts take them. */
  json = this.#toJson();

  declare(method: MethodDeclaration): void {
    const { owner, concurrencyLimit, rateLimit } = method;
    if (method.hasOrderKey) {
      throw refusal(owner, 'an orderKey', 'Remove the option');
    }
    if (concurrencyLimit?.hasKey) {
      throw refusal(owner, 'a concurrencyLimit with a key', 'Leave the key out');
    }
    if (rateLimit?.hasKey) throw refusal(owner, 'a rateLimit with a key', 'Leave the key out');

    if (concurrencyLimit) this.#concurrency[`${concurrencyLimit.name}:`] = concurrencyLimit.max;
    if (rateLimit) {
      // Starts may be early by a twentieth of `per`, which makes up for those that were late.
      const { name, max, per } = rateLimit;
      this.#rate[`${name}:`] = { interval: per / max, tolerance: per / 20 };
    }
    this.json = this.#toJson();
  }

  #toJson(): string {
    return JSON.stringify({ concurrency: this.#concurrency, rate: this.#rate });
  }
}

function refusal(owner: string, limit: string, cure: string): Error {
  return new AsyncConfigurationError(
    `${owner} has ${limit}, and the BullMQ engine cannot keep limits by key. ${cure}, or keep ` +
      'the jobs in PostgreSQL by giving DurableModule `database` in place of `engine`.',
  );
}
