# The root is the one published package. The folders under packages/ are its modules,
# named in the "imports" field of package.json.
packages:
  - .

ignoredBuiltDependencies:
  - cpu-features
  - esbuild
  - lmdb
  - msgpackr-extract
  - protobufjs
  - ssh2
