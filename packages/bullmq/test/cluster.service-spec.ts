import { expect, it } from '@jest/globals';
import { until } from '@nestjs-async/test-support';
import { idsOf, newJob, type Process } from '@nestjs-async/test-support/engine-contract/store';
import { Cluster } from 'ioredis';
import { RedisUnavailableError } from 'nestjs-async/bullmq';
import { openProcess, startRedis } from './redis.js';

/** Three masters. The first has the slot of the default prefix. */
async function startCluster() {
  const settings = {
    ...{ 'cluster-enabled': 'yes', 'cluster-announce-ip': '127.0.0.1' },
    'cluster-node-timeout': '2000',
  };
  const nodes = [
    await startRedis(settings),
    await startRedis(settings),
    await startRedis(settings),
  ];
  const slot = Number(await nodes[0].command('CLUSTER', 'KEYSLOT', '{nestjs-async}'));
  const slots = [...Array(16_384).keys()];
  for (const [index, node] of nodes.entries()) {
    const own = slots.filter(
      (each) => Math.floor(((each - slot + 16_384) % 16_384) / 5462) === index,
    );
    await node.command('CLUSTER', 'ADDSLOTS', ...own);
    await node.command('CLUSTER', 'SET-CONFIG-EPOCH', index + 1);
  }
  for (const node of nodes.slice(1)) {
    const [, busPort] = /@(\d+)/.exec(String(await node.command('CLUSTER', 'NODES')))!;
    await nodes[0].command('CLUSTER', 'MEET', '127.0.0.1', node.port, busPort);
  }
  const untilState = async (state: string, those = nodes) => {
    for (const node of those) {
      const info = async () => String(await node.command('CLUSTER', 'INFO'));
      await until(async () => (await info()).includes(`state:${state}`), 30_000);
    }
  };
  await untilState('ok');
  const connection = new Cluster([{ port: nodes[0].port }], { lazyConnect: true });
  return { nodes, slot, connection, untilState };
}

/** Calls again after an outage, as the layer above an engine does. */
async function persist<Value>(work: () => Promise<Value>): Promise<Value> {
  for (;;) {
    try {
      return await work();
    } catch (error) {
      if (!(error instanceof RedisUnavailableError)) throw error;
    }
  }
}

async function runSome(worker: Process) {
  const claims = await persist(() => worker.claim(20, 'mail', 20));
  await Promise.all(claims.map((claim) => persist(() => worker.complete(claim))));
  return idsOf(claims);
}

it('sees the connection of each worker, on whichever node it is', async () => {
  const { connection } = await startCluster();
  await expect(openProcess({ connection, prefix: 'jobs' })).rejects.toThrow('hash tag');
  const workers = await Promise.all([1, 2, 3, 4].map(() => openProcess({ connection })));
  const seen = async () => {
    const all = await workers[0].engine.reader.workers();
    return workers.map(({ id }) => all.find((each) => each.id === id)?.isConnected).join();
  };
  await until(async () => (await seen()) === 'true,true,true,true');

  await workers[3].stop();
  await until(async () => (await seen()) === 'true,true,true,false');
  expect(workers.flatMap(({ troubles }) => troubles)).toEqual([]);
}, 90_000);

it('loses no job, and lets the move end, when its slot goes to another master', async () => {
  const { nodes, slot, connection } = await startCluster();
  const [from, to] = nodes;
  const worker = await openProcess({ connection });
  const stored = await worker.add(...Array.from({ length: 600 }, () => ({})));
  const ran = await runSome(worker);

  // The steps of `redis-cli --cluster reshard`, which gives up if a key is on both nodes.
  const [fromId, toId] = [
    await from.command('CLUSTER', 'MYID'),
    await to.command('CLUSTER', 'MYID'),
  ].map(String);
  await to.command('CLUSTER', 'SETSLOT', slot, 'IMPORTING', fromId);
  await from.command('CLUSTER', 'SETSLOT', slot, 'MIGRATING', toId);
  const late = newJob();
  const meanwhile = Promise.all([runSome(worker), persist(() => worker.engine.writer.add([late]))]);
  for (;;) {
    const keys = (await from.command('CLUSTER', 'GETKEYSINSLOT', slot, 10)) as string[];
    if (keys.length === 0) break;
    await from.command('MIGRATE', '127.0.0.1', to.port, '', 0, 10_000, 'KEYS', ...keys);
  }
  for (const node of [to, from, nodes[2]])
    await node.command('CLUSTER', 'SETSLOT', slot, 'NODE', toId);

  ran.push(...(await meanwhile)[0]);
  for (let some; (some = await runSome(worker)).length > 0;) ran.push(...some);
  expect(ran).toEqual([...stored, late.id]);
  const shown = () => to.command('ZCARD', '{nestjs-async}:mail:completed');
  await until(async () => (await shown()) === ran.length, 30_000);
}, 90_000);

it('takes the loss of another shard for an outage, and stores the outcome after it', async () => {
  const { nodes, connection, untilState } = await startCluster();
  const worker = await openProcess({ connection });
  const [id] = await worker.add({});
  const claim = await worker.start();
  await nodes[2].kill();
  await untilState('fail', [nodes[0]]);
  await expect(worker.complete(claim)).rejects.toThrow(RedisUnavailableError);

  await nodes[2].start();
  await untilState('ok');
  expect(await persist(() => worker.complete(claim))).toBe(true);
  expect(await worker.stateOf(id)).toBe('completed');
}, 90_000);
