export * from './application.js';
export * from './services.js';
export * from './tcp-proxy.js';
export * from './waiting.js';
