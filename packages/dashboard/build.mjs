// Bundles web/ into dist/dashboard/web/. Each file is moved into place whole, so that a dashboard
// that is running never serves half of one.

import { mkdirSync, readFileSync, renameSync, writeFileSync } from 'node:fs';
import { basename, join } from 'node:path';
import { fileURLToPath } from 'node:url';
import { build } from 'esbuild';

const root = fileURLToPath(new URL('../..', import.meta.url));
const web = join(root, 'packages', 'dashboard', 'web');
const outdir = join(root, 'dist', 'dashboard', 'web');

const licences = ['preact', 'uplot'].map(
  (name) => `${name}\n\n${readFileSync(join(root, 'node_modules', name, 'LICENSE'), 'utf8')}`,
);

const { outputFiles } = await build({
  absWorkingDir: web,
  entryPoints: { app: 'main.tsx', index: 'index.html', icon: 'icon.svg' },
  loader: { '.html': 'copy', '.svg': 'copy' },
  banner: { js: `/*! This file includes:\n\n${licences.join('\n')}*/` },
  conditions: ['windrow-source'],
  bundle: true,
  minify: true,
  format: 'esm',
  target: 'es2022',
  outdir,
  write: false,
});

mkdirSync(outdir, { recursive: true });
for (const { path, contents } of outputFiles) {
  const draft = join(outdir, `.${basename(path)}.${process.pid}`);
  writeFileSync(draft, contents);
  renameSync(draft, path);
}
