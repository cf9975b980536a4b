import { expect, it } from '@jest/globals';
import fc from 'fast-check';
import { trackTransaction, type TransactionAdapter } from 'nestjs-async/transactions';
import { latch } from '@nestjs-async/test-support';
import { boom, bootShop, ignore } from '@nestjs-async/test-support/shop';

type Step = 'emit' | 'emit-late' | Block;

interface Block {
  kind: 'savepoint' | 'new';
  steps: Step[];
  ending: 'returns' | 'throws' | 'commit-fails';
  isCaught: boolean;
}

const { block } = fc.letrec<{ step: Step; block: Block }>((tie) => ({
  step: fc.oneof({ maxDepth: 4 }, fc.constantFrom('emit', 'emit', 'emit-late'), tie('block')),
  block: fc.record({
    kind: fc.constantFrom('savepoint', 'savepoint', 'new'),
    steps: fc.array(tie('step'), { maxLength: 4 }),
    ending: fc.constantFrom('returns', 'returns', 'returns', 'throws', 'commit-fails'),
    isCaught: fc.constantFrom(true, true, false),
  }),
}));

/** The model: a database in which each event is a row. It knows nothing of the library. */
class Connection {
  pending: number[] = [];

  constructor(private readonly committed: Set<number>) {}

  async run({ ending }: Block, isSavepoint: boolean, work: (own: Connection) => Promise<unknown>) {
    const mark = this.pending.length;
    try {
      await work(this);
      if (ending === 'commit-fails') throw boom;
      if (!isSavepoint) this.pending.forEach((id) => this.committed.add(id));
    } catch (error) {
      this.pending.length = mark;
      throw error;
    }
  }
}

const adapter: TransactionAdapter = {
  isHandle: (value) => value instanceof Connection,
  describe: (connection) => ({ id: connection }),
};

const sorted = (ids: Iterable<number>) => [...ids].sort((one, other) => one - other);

it('gives each event exactly the outcome of its row, under any nesting', async () => {
  const { witness, announce, idle } = await bootShop();

  async function check(programs: Block[]) {
    const committed = new Set<number>();
    const late = new Set<number>();
    const ended = latch();
    const early: number[] = [];
    let count = 0;
    witness.heard.length = 0;
    witness.on['after-commit'] = (id) => committed.has(id) || early.push(id);

    async function perform(steps: Step[], connection: Connection) {
      for (const step of steps) {
        if (typeof step === 'object') {
          await enter(step, connection).catch((error) => step.isCaught || Promise.reject(error));
          continue;
        }
        const id = count++;
        connection.pending.push(id);
        if (step === 'emit') announce(id);
        else void (late.add(id), ended.opened.then(() => announce(id)));
      }
    }

    function enter(scope: Block, outer?: Connection) {
      const connection = (scope.kind === 'savepoint' && outer) || new Connection(committed);
      return trackTransaction(
        (run) => connection.run(scope, connection === outer, run),
        async () => {
          await perform(scope.steps, connection);
          if (scope.ending === 'throws') throw boom;
        },
        { adapter },
      );
    }

    await Promise.all(programs.map((program) => enter(program).catch(ignore)));
    ended.open();
    await idle();

    const all = Array.from({ length: count }, (_, id) => id);
    const prepared = witness.idsAt('before-commit');
    expect(early).toEqual([]);
    expect(sorted(witness.idsAt('after-commit'))).toEqual(sorted(committed));
    expect(sorted(witness.idsAt('after-rollback'))).toEqual(all.filter((id) => !committed.has(id)));
    expect(sorted(witness.idsAt('after-completion'))).toEqual(all);
    expect(sorted(prepared.filter((id) => committed.has(id)))).toEqual(
      sorted(committed).filter((id) => !late.has(id)),
    );
  }

  const programs = fc.array(block, { minLength: 1, maxLength: 3 });
  await fc.assert(fc.asyncProperty(programs, check), { seed: 20_261_231, numRuns: 300 });
});
