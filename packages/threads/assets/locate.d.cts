export function workerFileOf(build: 'esm' | 'cjs'): string;
