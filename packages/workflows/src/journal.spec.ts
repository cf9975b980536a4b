import { Journal } from './journal.js';

describe('a read of the inbox', () => {
  function startRead() {
    let answer;
    const host = { inbox: () => new Promise((resolve) => (answer = resolve)) };
    const journal = new Journal(host as never, { id: 'order' } as never);
    journal.noteVersion(1);
    const read = journal.read([]);
    const finish = () => (answer({ version: 1, age: 0, signals: [], groups: [] }), read);
    return { journal, finish };
  }

  it('is enough for what was known before it', async () => {
    const { journal, finish } = startRead();
    await finish();
    expect(journal.isStale).toBe(false);
  });

  // Otherwise the workflow would go to sleep on children that have already ended.
  it('is not enough for a join that is stored while it is under way', async () => {
    const { journal, finish } = startRead();
    journal.isStale = true;
    await finish();
    expect(journal.isStale).toBe(true);
  });
});
