import { byId, h } from './dom.js';
import { ask, refreshAll } from './server.js';

const dialog = byId('confirm');
byId('cancel').onclick = () => dialog.close();
byId('proceed').onclick = () => dialog.close('yes');

function confirmed(label, { question, consequence }) {
  byId('question').textContent = question;
  byId('consequence').textContent = consequence;
  byId('proceed').textContent = label;
  dialog.returnValue = '';
  dialog.showModal();
  return new Promise((resolve) => (dialog.onclose = () => resolve(dialog.returnValue === 'yes')));
}

let toastTimer;

function tell(message, tone) {
  const toast = byId('toast');
  toast.textContent = message;
  toast.className = tone;
  clearTimeout(toastTimer);
  toastTimer = setTimeout(() => toast.replaceChildren(), tone === 'bad' ? 15_000 : 5_000);
}

/** `subject` completes the label for a screen reader. With `confirm`, the operator is asked first. */
export function actionButton({ label, subject, action, parameters, done, confirm }) {
  async function onclick({ currentTarget: button, detail: clicks }) {
    // `disabled` would drop the focus. The second half of a double click would hit the next row.
    if (button.ariaDisabled === 'true' || clicks > 1) return;
    if (confirm && !(await confirmed(label, confirm))) return;
    button.ariaDisabled = 'true';
    await ask('POST', action, parameters).then(
      () => tell(done, 'good'),
      (error) => tell(error.message, 'bad'),
    );
    await refreshAll();
    button.ariaDisabled = null;
  }
  return h('button', { type: 'button', 'aria-label': `${label} ${subject}`, onclick }, label);
}
