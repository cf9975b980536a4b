// The package is built as ESM and as CommonJS, which share no way to find a file. Both can import
// this one, and `../../assets` leads to it from the source and from either build.
exports.packageFolders = module.paths ?? [];

// Node's own `require`, which can load an ES module. Jest replaces the one that this file is given.
exports.requirePackage = (name) =>
  require('node:vm')
    .runInThisContext('process')
    .getBuiltinModule('module')
    .createRequire(__filename)(name);
