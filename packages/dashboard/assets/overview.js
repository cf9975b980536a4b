import { destroyCharts } from './chart.js';
import { byId, isInUse, render } from './dom.js';
import { executorsView } from './executors.js';
import { addList } from './list.js';
import { addPanel, THIS_PROCESS } from './panel.js';
import { deadLetterGroups, queueList } from './queues.js';
import { keepingPlace } from './scroll.js';
import { ask, poll } from './server.js';
import { latestStatus, onStatus } from './status.js';
import { summaryView } from './summary.js';
import { failures, running } from './task-lists.js';

export function addOverview(context) {
  const { views, signal } = context;
  const hasDurableJobs = views.includes('jobs');
  const summary = Object.assign(document.createElement('dl'), { id: 'summary' });
  byId('panels').append(summary);

  if (hasDurableJobs) {
    const { refresh } = addList(queueList(), context);
    onStatus((isRoutine) => refresh({ isRoutine }), signal);
    addList(deadLetterGroups, context);
  }

  const drawExecutors = addPanel({ view: 'executors', title: 'Executors', scope: THIS_PROCESS });
  let shown;
  function draw() {
    if (!shown) return;
    const stored = hasDurableJobs ? latestStatus().durable?.queues : null;
    if (!isInUse(summary)) keepingPlace(() => render(summary, summaryView(shown, stored)));
    if (!isInUse(byId('executors'))) drawExecutors(executorsView(shown));
  }
  poll({
    read: () => ask('GET', 'executors'),
    every: 1000,
    signal,
    onData(data) {
      shown = data;
      draw();
    },
    // The top of the page says when the server cannot be reached.
    onError() {},
  });
  onStatus(draw, signal);
  signal.addEventListener('abort', destroyCharts);

  addList(running, context);
  addList(failures, context);
}
