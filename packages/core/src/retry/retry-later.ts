/**
 * An error with a number of milliseconds under this key asks a durable job to run again after that
 * time, with no attempt spent. It is here so that one companion can ask it of another.
 */
export const RETRY_LATER = Symbol.for('nestjs-async:retry-later');
