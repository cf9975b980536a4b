// The package is built as ESM and as CommonJS, which share no way to find a file. Both can import
// this one, and `../assets` leads to it from the source and from either build.
const { join } = require('node:path');

exports.workerFileOf = (build) =>
  join(
    require.resolve('nestjs-async/package.json'),
    '../packages/threads/dist',
    build,
    'worker.js',
  );
