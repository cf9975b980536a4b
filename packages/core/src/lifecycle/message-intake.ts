import { isObservable } from 'rxjs';
import type { AroundHandler } from '../container/message-handlers.js';
import { LONG_POLL_MILLIS, untilFirstValue, type Requests } from './requests.js';

const NAME = 'a message';

/** Makes shutdown wait for the handlers of microservices and gateways. */
export function followMessages(requests: Requests): AroundHandler {
  return async (call) => {
    const held = requests.messageGate.pass();
    if (held) await held;
    const end = requests.begin(NAME);
    try {
      const answer = await call();
      if (!isObservable(answer)) return answer;
      // Behind an interceptor, the handler runs only when Nest subscribes.
      return untilFirstValue(answer, () => requests.begin(NAME, LONG_POLL_MILLIS));
    } finally {
      end();
    }
  };
}
