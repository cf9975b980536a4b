/**
 * Sends again at once after an outage, because a pool may hold dead connections and each attempt
 * uses one up. `send` must be safe to repeat.
 */
export async function retryOutages<Result>(
  send: () => Promise<Result>,
  isOutage: (error: unknown) => boolean,
  maxAttempts = 3,
): Promise<Result> {
  for (let attempt = 1; ; attempt++) {
    try {
      return await send();
    } catch (error) {
      if (attempt === maxAttempts || !isOutage(error)) throw error;
    }
  }
}
