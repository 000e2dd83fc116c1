import { join } from 'node:path';
import { gzipSync } from 'node:zlib';
import { build } from 'esbuild';
import { expect, test } from 'vitest';
import { scratchFolder } from '../../../cluster-tests/support/cli.js';
import { compile, root } from '../../../cluster-tests/support/code-blocks.js';

const PAGE = join(root, 'packages/web/test/page.ts');

test('a page bundles for a browser, under 25 KB gzipped, with nothing of the server', async () => {
  const { outputFiles, metafile } = await build({
    ...{ entryPoints: [PAGE], absWorkingDir: root, conditions: ['windrow-source'] },
    ...{ bundle: true, platform: 'browser', format: 'esm', write: false, metafile: true },
  });
  const others = Object.keys(metafile.inputs).filter((path) => !path.startsWith('packages/web/'));
  expect(others.map((path) => path.split('/').slice(-2).join('/')).sort()).toEqual([
    'ms/index.js',
    'src/errors.ts',
  ]);
  expect(gzipSync(outputFiles[0]?.contents ?? '').length).toBeLessThan(25_000);
});

test('its calls are typed from a type-only import, also under legacy decorators', () => {
  const config = {
    extends: join(root, 'tsconfig.base.json'),
    compilerOptions: { noEmit: true, experimentalDecorators: true },
    files: [PAGE],
  };
  expect(compile(scratchFolder(), config)).toBe('');
});
