import { currentAddress, linkTo } from './address.js';
import { h } from './dom.js';
import { badge, count, duration, link, moment, note, titled } from './format.js';
import { tagLinks } from './job-format.js';
import { addList } from './list.js';
import { CLUSTER } from './panel.js';
import { ask } from './server.js';

/** A worker gives a sign each second, and what the page shows of it is a few seconds old. */
const SILENT_MILLIS = 10_000;

/** A worker that has gone has left only its id. */
export const workerLink = ({ id, host, pid }) =>
  link(linkTo('workers', { id }), host ? `${host} · pid ${pid}` : `${id} (gone)`);

function workerCell(worker, now) {
  const isSilent = now - new Date(worker.lastSeenAt) > SILENT_MILLIS;
  return titled(
    [workerLink(worker), isSilent && badge('Silent', 'bad')],
    note(`${worker.id} · up ${duration(now - new Date(worker.startedAt))}`),
  );
}

const queuesCell = ({ queues }) =>
  queues.map((queue, index) => [index > 0 && ', ', link(linkTo('jobs', { queue }), queue)]);

function runningCell({ id: worker, running, jobs }, now) {
  if (running === 0) return h('span', { class: 'muted' }, 'Nothing is running');
  const jobLine = ({ id, name, tags, startedAt }) =>
    h(
      'div',
      { key: id, class: 'name running-job' },
      link(linkTo('job', { id }), name),
      tagLinks(tags),
      note(`for ${duration(now - new Date(startedAt))}`),
    );
  const more = running - jobs.length;
  return [
    jobs.map(jobLine),
    more > 0 && link(linkTo('workers', { id: worker }), `and ${count(more)} more`),
  ];
}

const COLUMNS = [
  { label: 'Process', kind: 'main', cell: workerCell },
  { label: 'Queues', kind: 'wide', cell: queuesCell },
  { label: 'Last sign of life', cell: ({ lastSeenAt }, now) => moment(lastSeenAt, now) },
  { label: 'Running jobs, the oldest first', kind: 'main', cell: runningCell },
];

/** Every worker, or the one that the address names. */
export function addWorkers(context) {
  const { id = '' } = currentAddress().parameters;
  const workers = { view: 'workers', scope: CLUSTER, every: 2000, columns: COLUMNS };
  const read = (after) => ask('GET', 'workers', { id, after });
  const texts = id
    ? { title: 'Worker', empty: 'That worker has stopped, or has died.' }
    : { title: 'Workers', empty: 'No worker is running, so no durable job starts.' };
  const toolbar = () =>
    id && h('div', { class: 'toolbar' }, link(linkTo('workers'), 'All workers'));
  addList({ ...workers, ...texts, read, toolbar }, context);
}
