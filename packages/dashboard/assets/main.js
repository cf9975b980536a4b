import { batches } from './batches.js';
import { byId, isInUse, render } from './dom.js';
import { deadLetters, queues } from './durable.js';
import { executorsView, summaryView } from './executors.js';
import { duration } from './format.js';
import { addList, addPanel, THIS_PROCESS } from './panel.js';
import { schedules } from './schedules.js';
import { ask, freeze, poll } from './server.js';
import { failures, running } from './task-lists.js';

const LISTS = [running, failures, schedules, queues, deadLetters, batches];

let isFrozen = false;
let outage;
let lastAnswerAt;

function showConnection() {
  const state = outage ? 'Offline' : isFrozen ? 'Frozen' : 'Live';
  const since = lastAnswerAt ? ` What you see is from ${lastAnswerAt.toLocaleTimeString()}.` : '';
  document.body.dataset.state = state.toLowerCase();
  render(byId('connection'), state);
  render(byId('outage'), outage && `${outage.message}${since} Trying again.`);
  render(byId('freeze'), isFrozen ? 'Go live' : 'Freeze');
}

function noteOutage(error) {
  outage = error;
  showConnection();
}

function addExecutors() {
  const draw = addPanel({ view: 'executors', title: 'Executors' });
  poll({
    view: 'executors',
    every: 1000,
    onError: noteOutage,
    onData(data) {
      const { host, pid, uptime } = data.process;
      lastAnswerAt = new Date();
      noteOutage(undefined);
      if (!isInUse(byId('process'))) {
        render(byId('process'), `${host} · pid ${pid} · up ${duration(uptime)}`);
      }
      if (!isInUse(byId('summary'))) render(byId('summary'), summaryView(data));
      if (!isInUse(byId('executors'))) draw({ scope: THIS_PROCESS, ...executorsView(data) });
    },
  });
}

function show(setup) {
  document.title = byId('title').textContent = setup.title;
  addExecutors();
  for (const list of LISTS) if (setup.views.includes(list.view)) addList(list, setup);
}

function start() {
  ask('GET', 'setup').then(show, (error) => {
    noteOutage(error);
    setTimeout(start, 2000);
  });
}

byId('freeze').onclick = () => {
  freeze((isFrozen = !isFrozen));
  showConnection();
};
start();
