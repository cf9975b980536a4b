export interface Peer {
  /** The versions that work. Its first version is the oldest, which `test:package` installs. */
  readonly range: string;
  /** The version to recommend in `npm install name@version`. */
  readonly install: string;
  readonly installOnNest11?: string;
}

/**
 * The optional peers. package.json accepts any version of them, so that a package which the
 * application uses for something else never blocks an install. The real ranges are checked at boot.
 */
export const PEERS = {
  '@electric-sql/pglite': { range: '>=0.3.1', install: 'latest' },
  '@nestjs-cls/transactional': { range: '^3.1.0 || ^4.0.0', install: '3' },
  '@nestjs/event-emitter': { range: '^3.0.0 || ^12.0.0', install: '12', installOnNest11: '3' },
  '@opentelemetry/api': { range: '^1.9.0', install: '1' },
  bullmq: { range: '^5.0.0 || ^6.0.0', install: '6' },
  ioredis: { range: '^5.3.0 || ^6.0.0', install: '5' },
  'nestjs-cls': { range: '^6.0.1 || ^7.0.0', install: '6' },
  pg: { range: '^8.11.0', install: '8' },
  'typeorm-transactional': { range: '^0.5.0', install: '0.5' },
} as const satisfies Record<string, Peer>;

export type PeerName = keyof typeof PEERS;
