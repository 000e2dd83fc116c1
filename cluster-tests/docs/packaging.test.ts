// The tarball, as a user gets it: installed with npm in a folder outside the checkout.

import { execFile } from 'node:child_process';
import {
  cpSync,
  mkdtempSync,
  readdirSync,
  readFileSync,
  rmSync,
  symlinkSync,
  writeFileSync,
} from 'node:fs';
import { createRequire } from 'node:module';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { promisify } from 'node:util';
import { build } from 'esbuild';
import { afterAll, beforeAll, expect, onTestFinished, test } from 'vitest';
import { spawnWindrow } from '../support/cli.js';
import { codeBlocksOf, compile, root } from '../support/code-blocks.js';
import { startPostgres } from '../support/postgres.js';
import { startRedis } from '../support/redis.js';

const manifest = JSON.parse(readFileSync(join(root, 'package.json'), 'utf8'));
const entryPoints = Object.keys(manifest.exports)
  .filter((path) => path !== './package.json')
  .map((path) => `windrow${path.slice(1)}`);

const env = Object.fromEntries(
  Object.entries(process.env).filter(
    ([name]) =>
      !/^(WINDROW_|NODE_ENV$|NODE_OPTIONS$|NODE_PATH$|npm_config_local_prefix$)/.test(name),
  ),
);

const strict = { target: 'ES2022', module: 'NodeNext', strict: true, types: ['node'] };

const TYPE_CHECK = `
  ${entryPoints.map((name, index) => `export * as entry${index} from '${name}';`).join('\n')}
  import { connect, Grain } from 'windrow';
  class Counter extends Grain {
    add(amount: number) { return amount; }
  }
  export async function use(): Promise<number> {
    const counter = (await connect({})).grain(Counter, 'a');
    // @ts-expect-error: fails if the types have decayed to any
    await counter.add('one');
    return counter.add(1);
  }`;

let app: string;

async function run(program: string, args: string[], cwd = app, timeout = 45_000): Promise<string> {
  return (await promisify(execFile)(program, args, { cwd, env, timeout })).stdout;
}

function install(folder: string): Promise<string> {
  const tarball = join(app, `windrow-${manifest.version}.tgz`);
  return run(
    'npm',
    ['install', '--prefer-offline', '--no-audit', '--no-fund', tarball],
    folder,
    180_000,
  );
}

beforeAll(async () => {
  app = mkdtempSync(join(tmpdir(), 'windrow-app-'));
  await run('npm', ['pack', '--silent', '--pack-destination', app], root);
  writeFileSync(join(app, 'package.json'), JSON.stringify({ private: true, type: 'module' }));
  await install(app);
}, 240_000);

afterAll(() => rmSync(app, { recursive: true, force: true }));

test.each([
  ['standard decorators', false],
  ['experimentalDecorators', true],
])("the README's first example compiles, runs and exits with %s", async (_, isExperimental) => {
  const code = codeBlocksOf('README.md')[0]?.code ?? '';
  expect(code).toContain("from 'windrow'");
  expect(code, 'the first example needs no server').not.toMatch(/store: *['"`]redis/);

  const folder = mkdtempSync(join(app, 'example-'));
  writeFileSync(join(folder, 'main.ts'), code);
  const compilerOptions = { ...strict, skipLibCheck: true, experimentalDecorators: isExperimental };
  expect(compile(folder, { compilerOptions, files: ['main.ts'] })).toBe('');

  const lines = (await run(process.execPath, ['main.js'], folder)).split('\n');
  const printed = lines.filter((line) => line !== '' && !line.startsWith('{"level"'));
  expect(printed).not.toEqual([]);
});

test.each([
  ['NodeNext', 'NodeNext'],
  ['bundler', 'ESNext'],
])('the types of every entry point resolve under %s', (moduleResolution, module) => {
  const folder = mkdtempSync(join(app, 'types-'));
  writeFileSync(join(folder, 'main.ts'), TYPE_CHECK);
  const compilerOptions = { ...strict, module, moduleResolution, noEmit: true };
  expect(compile(folder, { compilerOptions, files: ['main.ts'] })).toBe('');
});

test.each(entryPoints)('require and import give the same %s', async (name) => {
  const script = `
    const required = require(process.argv[1]);
    import(process.argv[1]).then((imported) => {
      const names = Object.keys(imported);
      console.log(names.length > 0 && names.every((name) => required[name] === imported[name]));
    });`;
  expect(await run(process.execPath, ['--input-type=commonjs', '-e', script, name])).toBe('true\n');
});

test('traces reach an SDK that brings its own copy of the OpenTelemetry API', async () => {
  const sdk = createRequire(import.meta.url).resolve('@opentelemetry/sdk-trace-node');
  const script = `
    const { InMemorySpanExporter, NodeTracerProvider, SimpleSpanProcessor } = require(process.argv[1]);
    const { job } = require('windrow');
    const exporter = new InMemorySpanExporter();
    new NodeTracerProvider({ spanProcessors: [new SimpleSpanProcessor(exporter)] }).register();
    require('windrow/testing').TestCluster.start({ jobs: [job('Traced', () => {})] }).then(async (cluster) => {
      await cluster.client.jobs.run('Traced');
      await cluster.stop();
      console.log(exporter.getFinishedSpans().map(({ name }) => name).join());
    });`;
  expect(await run(process.execPath, ['--input-type=commonjs', '-e', script, sdk])).toBe(
    'Traced\n',
  );
});

test('the windrow command is installed', async () => {
  expect(await run(join(app, 'node_modules/.bin/windrow'), ['--help'])).toContain('windrow');
});

test('a one-file app with decorators runs under windrow dev, with no other set-up', async () => {
  // As `npm install` leaves an empty folder: with no "type", and no tsconfig.json.
  const cwd = mkdtempSync(join(app, 'dev-'));
  writeFileSync(join(cwd, 'package.json'), '{}');
  const code = codeBlocksOf('docs/cli.md')[0]?.code ?? '';
  writeFileSync(join(cwd, 'app.ts'), code);
  const windrow = join(app, 'node_modules/.bin/windrow');
  const dev = spawnWindrow(['dev', 'app.ts'], { cwd, command: [windrow] });

  const [, dashboard = ''] = await dev.next(/Dashboard: (\S+)\n/);
  expect(await (await fetch(dashboard)).text()).toMatch(/<html/i);
  expect(await run(windrow, ['call', 'Account', 'alice', 'deposit', '5'], cwd)).toBe('5\n');
  writeFileSync(join(cwd, 'app.ts'), code.replace('Hello', 'Welcome'));
  await dev.next(/Every silo runs the new code/);
  expect(await run(windrow, ['run', 'Greet', '"Ada"'], cwd)).toBe('Welcome, Ada\n');
  dev.kill('SIGTERM');
  expect(await dev.ended).toMatchObject({ code: 0, err: '' });
});

test.each(['app.js', 'app.mjs', 'app.cjs'])(
  'decorators in %s get advice that works',
  async (file) => {
    const cwd = mkdtempSync(join(app, 'plain-'));
    writeFileSync(join(cwd, 'package.json'), '{}');
    const names = '{ Grain, grain }';
    const code = file.endsWith('.cjs')
      ? `const ${names} = require('windrow'); exports.A = @grain('A') class extends Grain {};`
      : `import ${names} from 'windrow'; @grain('A') export class A extends Grain {}`;
    const silo = (name: string) => {
      writeFileSync(join(cwd, name), code);
      return spawnWindrow(['silo', name], {
        cwd,
        command: [join(app, 'node_modules/.bin/windrow')],
      });
    };
    const { code: exitCode, err } = await silo(file).ended;
    expect([exitCode, err]).toEqual([2, expect.stringContaining('Rename each file that has one')]);
    await silo('app.ts').next(/has started/);
  },
);

/** Gives a function that runs the bundle, in a folder with no node_modules above it. */
async function bundle(format: 'esm' | 'cjs', experimentalDecorators: boolean, options = {}) {
  const folder = mkdtempSync(join(tmpdir(), 'windrow-bundle-'));
  onTestFinished(() => rmSync(folder, { recursive: true }));
  const outfile = join(folder, format === 'esm' ? 'main.mjs' : 'main.cjs');
  const contents = readFileSync(join(root, 'cluster-tests/apps/bundled.ts'), 'utf8');
  const { warnings } = await build({
    stdin: { contents, loader: 'ts', resolveDir: app },
    tsconfigRaw: { compilerOptions: { experimentalDecorators } },
    ...{ bundle: true, minify: true, platform: 'node', target: 'node20', format, outfile },
    ...options,
  });
  expect(warnings).toEqual([]);
  const start = async (store: string) => {
    const { out, err } = await spawnWindrow([], {
      cwd: folder,
      env: { WINDROW_STORE: store, WINDROW_LOG_LEVEL: 'silent' },
      command: [process.execPath, outfile],
    }).ended;
    return out === '' ? err : JSON.parse(out);
  };
  return { folder, start };
}

test('bundles start on Redis, and each reads what the ones before it stored', async () => {
  const redis = await startRedis();
  onTestFinished(() => redis.stop());
  const builds = [
    ['esm', false, { minify: false }],
    ['esm', false],
    ['esm', true],
    ['cjs', false],
    ['cjs', true],
  ] as const;
  for (const [index, [format, isExperimental, options]] of builds.entries()) {
    const { start } = await bundle(format, isExperimental, options);
    const expected = { cents: index + 1, refusals: ['NonRetryableError'], hasPage: true };
    expect(await start(redis.url)).toEqual(expected);
  }
});

test('bundles start on PostgreSQL, in a schema that the command has printed', async () => {
  const postgres = await startPostgres();
  onTestFinished(() => postgres.stop());
  await postgres.query(await run(join(app, 'node_modules/.bin/windrow'), ['schema']));
  for (const [index, format] of (['esm', 'cjs'] as const).entries()) {
    const { start } = await bundle(format, false);
    expect(await start(postgres.url)).toMatchObject({ cents: index + 1 });
  }
});

test.each(['esm', 'cjs'] as const)('a %s bundle says what a file store needs', async (format) => {
  const whole = await bundle(format, false);
  expect(await whole.start('file:state')).toMatch(/^ConfigurationError: .* lmdb as external/);
  const { folder, start } = await bundle(format, false, { external: ['lmdb'] });
  symlinkSync(join(app, 'node_modules'), join(folder, 'node_modules'));
  expect(await start('file:state')).toMatchObject({ cents: 1 });
});

test('the NestJS sample passes under Jest, and types resolve under module: commonjs', async () => {
  const folder = mkdtempSync(join(tmpdir(), 'windrow-nest-'));
  onTestFinished(() => rmSync(folder, { recursive: true }));
  cpSync(join(root, 'samples/nestjs'), folder, { recursive: true });
  const { jest } = JSON.parse(readFileSync(join(folder, 'package.json'), 'utf8'));
  const recipe = /```json\n(.*?)```/s.exec(readFileSync(join(root, 'docs/stacks.md'), 'utf8'));
  expect(jest).toEqual({ roots: ['src'], ...JSON.parse(recipe?.[1] ?? '').jest });
  await install(folder);

  // The sample's own TypeScript 5, since later ones resolve "commonjs" as a bundler does.
  writeFileSync(join(folder, 'src/types.ts'), TYPE_CHECK);
  await run('npm', ['run', 'build'], folder);
  expect(await run('npm', ['start'], folder)).toContain('owed: 0');
  const report = await run('npm', ['test', '--silent', '--', '--json', '--outputFile=out'], folder);
  expect(JSON.parse(readFileSync(join(folder, 'out'), 'utf8')), report).toMatchObject({
    numPassedTests: 2,
    success: true,
  });
}, 240_000);

test('the tarball holds no tests', () => {
  const folder = join(app, 'node_modules/windrow/dist');
  const shipped = readdirSync(folder, { recursive: true, encoding: 'utf8' });
  expect(shipped).toContain(join('windrow', 'src', 'index.js'));
  expect(shipped.filter((path) => /\.test[.-]|test-support/.test(path))).toEqual([]);
});
