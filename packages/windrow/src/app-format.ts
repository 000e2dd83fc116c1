// A module hook. An application's file that is written as an ES module loads as one, whatever its
// package.json says, so it may await at its top level and it shares the silo's copy of Windrow.

import { readFile } from 'node:fs/promises';
import type { ResolveHook } from 'node:module';

const MODULE_SYNTAX = /^\s*(import|export)\s/m;
const COMMONJS_SYNTAX = /\b(require\(|module\.exports|__dirname|__filename)|^export\s*=/m;

export const resolve: ResolveHook = async (specifier, context, next) => {
  const resolved = await next(specifier, context);
  const url = new URL(resolved.url);
  const isOwn = url.protocol === 'file:' && !url.pathname.includes('/node_modules/');
  const isOpen = /\.[jt]sx?$/.test(url.pathname) && !resolved.format?.startsWith('module');
  if (!isOwn || !isOpen) return resolved;
  const source = await readFile(url, 'utf8');
  const isModule = MODULE_SYNTAX.test(source) && !COMMONJS_SYNTAX.test(source);
  return isModule ? { ...resolved, format: 'module' } : resolved;
};
