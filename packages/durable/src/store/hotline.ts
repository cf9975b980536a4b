import { endsWithin, loadPeer } from 'nestjs-async/internal';
import { quoteIdentifier, type Database, type Queryable } from 'nestjs-async/internal/sql';
import type { Client, ClientConfig } from 'pg';

/**
 * The connection for what must not wait: news of jobs, and heartbeats. It is outside of the pool,
 * which long jobs may have emptied. If it breaks, the next query opens another.
 */
export interface Hotline extends Queryable {
  close(): Promise<void>;
}

type OnJob = (queue: string) => void;

interface ListeningPGlite {
  listen(channel: string, onPayload: OnJob): Promise<() => Promise<void>>;
}

/** A connection whose packets vanish gives no error by itself. */
const TIMEOUT_MILLIS = 4_000;

export async function openHotline(
  database: Database,
  channel: string,
  onJob: OnJob,
): Promise<Hotline> {
  if (database.kind === 'pglite') {
    const unlisten = await (database.driver as unknown as ListeningPGlite).listen(channel, onJob);
    return { query: (text, values) => database.query(text, values), close: () => unlisten() };
  }
  const { default: pg } = await loadPeer('DurableModule', 'pg', () => import('pg'));
  const { options } = database.driver as unknown as { options: ClientConfig };
  // A pool hides its password from a spread.
  const config = { ...options, password: options.password };
  const limits = { connectionTimeoutMillis: TIMEOUT_MILLIS, query_timeout: TIMEOUT_MILLIS };
  return new PostgresHotline(() => new pg.Client({ ...config, ...limits }), channel, onJob);
}

class PostgresHotline implements Hotline {
  #line: { client: Client; listening: Promise<unknown> } | undefined;
  #isClosed = false;

  constructor(
    private readonly createClient: () => Client,
    private readonly channel: string,
    private readonly onJob: OnJob,
  ) {}

  async query<Row>(text: string, values?: unknown[]): Promise<{ rows: Row[] }> {
    if (this.#isClosed) throw new Error('The workers have stopped.');
    const { client, listening } = (this.#line ??= this.#connect());
    try {
      await listening;
      return await (client as Queryable).query<Row>(text, values);
    } catch (error) {
      void this.#hangUp(client);
      throw error;
    }
  }

  async close(): Promise<void> {
    this.#isClosed = true;
    if (this.#line) await endsWithin(TIMEOUT_MILLIS, this.#hangUp(this.#line.client));
  }

  #connect(): { client: Client; listening: Promise<unknown> } {
    const client = this.createClient();
    client.on('error', () => void this.#hangUp(client));
    client.on('notification', ({ payload = '' }) => this.onJob(payload));
    const listen = `LISTEN ${quoteIdentifier(this.channel)}`;
    return { client, listening: client.connect().then(() => client.query(listen)) };
  }

  async #hangUp(client: Client): Promise<void> {
    if (this.#line?.client !== client) return;
    this.#line = undefined;
    await client.end().catch(() => {});
  }
}
