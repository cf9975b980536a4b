import { byId, h, render } from './dom.js';
import { ask, refreshAll } from './server.js';

const dialog = byId('confirm');
byId('cancel').onclick = () => dialog.close();
dialog.onkeydown = (event) => {
  if (event.key !== 'Enter' || !event.target.matches('input')) return;
  // The key would otherwise press the button that gets the focus back.
  event.preventDefault();
  byId('proceed').click();
};

/**
 * Resolves with whether the operator has agreed. `details` say exactly what it is about. A dialog
 * with a field has `submit`: if that rejects, the dialog says why and keeps what was typed.
 */
export function confirmed({ question, details, label, isDangerous = true, submit }) {
  const proceed = byId('proceed');
  render(byId('question'), question);
  render(byId('consequence'), details);
  render(byId('refusal'));
  render(proceed, label);
  proceed.className = isDangerous ? 'danger' : 'primary';
  dialog.showModal();

  return new Promise((resolve, reject) => {
    let isSubmitting = false;
    let isOpen = true;
    dialog.onclose = () => {
      isOpen = false;
      if (!isSubmitting) resolve(false);
    };
    proceed.onclick = async () => {
      if (isSubmitting) return;
      isSubmitting = true;
      try {
        await submit?.();
        resolve(true);
        if (isOpen) dialog.close();
      } catch (error) {
        if (!isOpen) return reject(error);
        render(byId('refusal'), error.message);
        dialog.querySelector('input').focus();
      } finally {
        isSubmitting = false;
      }
    };
  });
}

let toastTimer;

/** A message of the tone `busy` stays until the next one. */
export function tell(message, tone) {
  const toast = byId('toast');
  toast.textContent = message;
  toast.className = tone;
  clearTimeout(toastTimer);
  if (tone === 'busy') return;
  toastTimer = setTimeout(() => toast.replaceChildren(), tone === 'bad' ? 15_000 : 5_000);
}

/**
 * `subject` completes the label for a screen reader. `run` resolves with what to tell the operator,
 * or with nothing if they have backed out.
 */
export function taskButton({ label, subject, run }) {
  async function onclick({ currentTarget: button, detail: clicks }) {
    // `disabled` would drop the focus. The second half of a double click would hit the next row.
    if (button.ariaDisabled === 'true' || clicks > 1) return;
    button.ariaDisabled = 'true';
    const [message, tone] = await run().then(
      (done) => [done, 'good'],
      (error) => [error.message, 'bad'],
    );
    if (message) {
      tell(message, tone);
      await refreshAll();
    }
    button.ariaDisabled = null;
  }
  return h('button', { type: 'button', 'aria-label': `${label} ${subject}`, onclick }, label);
}

/** A button for one action of the server. With `confirm`, the operator is asked first. */
export function actionButton({ label, subject, action, parameters, done, confirm }) {
  async function run() {
    if (confirm && !(await confirmed({ label, ...confirm }))) return undefined;
    await ask('POST', action, parameters);
    return done;
  }
  return taskButton({ label, subject, run });
}
