/** Wrong wiring or an invalid option. The message names the place and the cure. */
export class AsyncConfigurationError extends Error {
  override readonly name = 'AsyncConfigurationError';
}
