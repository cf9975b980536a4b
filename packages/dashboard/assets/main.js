import { drawAlerts } from './alerts.js';
import { byId, h, isInUse, render } from './dom.js';
import { duration } from './format.js';
import { followAddress } from './pages.js';
import { outagesOf } from './problems.js';
import { keepingPlace } from './scroll.js';
import { ask, freeze, poll } from './server.js';
import { latestStatus, noteStatus } from './status.js';

let setup;
let isFrozen = false;
/** Why the server's latest answer is missing, if it is. */
let failure;
let lastAnswerAt;

function connectionState() {
  if (failure) return failure.isSignedOut ? 'Signed out' : 'Offline';
  if (isFrozen) return 'Frozen';
  if (!lastAnswerAt) return 'Connecting';
  return outagesOf(latestStatus()).length > 0 ? 'Outage' : 'Live';
}

function showConnection() {
  const state = connectionState();
  const since = lastAnswerAt ? ` What you see is from ${lastAnswerAt.toLocaleTimeString()}.` : '';
  const next = failure?.isSignedOut
    ? h('button', { type: 'button', onclick: () => location.reload() }, 'Reload')
    : isFrozen
      ? 'Go live to try again.'
      : 'Trying again.';
  document.body.dataset.state = failure ? 'offline' : state.toLowerCase();
  render(byId('connection'), state);
  render(byId('offline'), failure && [`${failure.message}${since} `, next]);
  render(byId('freeze'), isFrozen ? 'Go live' : 'Freeze');
}

function showStatus(status) {
  const { host, pid, uptime } = status.process;
  if (!isInUse(byId('process'))) {
    render(byId('process'), `${host} · pid ${pid} · up ${duration(uptime)}`);
  }
  drawAlerts();
  showConnection();
}

poll({
  async read() {
    setup ??= await ask('GET', 'setup');
    return ask('GET', 'status');
  },
  every: 1000,
  onData(status, isRoutine) {
    const isFirst = !lastAnswerAt;
    lastAnswerAt = new Date();
    failure = undefined;
    noteStatus(status, isRoutine);
    keepingPlace(() => showStatus(latestStatus()));
    if (!isFirst) return;
    document.title = byId('title').textContent = setup.title;
    followAddress(setup);
  },
  onError(error) {
    failure = error;
    keepingPlace(showConnection);
  },
});

byId('freeze').onclick = () => {
  freeze((isFrozen = !isFrozen));
  showConnection();
};
