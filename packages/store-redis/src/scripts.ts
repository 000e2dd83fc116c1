// The Lua scripts, each with the prelude before it.

import { createHash } from 'node:crypto';
import { readFileSync } from 'node:fs';

export type ScriptName = 'apply' | 'read' | 'membership' | 'ready';

export interface Script {
  source: string;
  sha: string;
}

const scripts = new Map<ScriptName, Script>();

/** Read on first use, so that an application on another store never needs the files. */
export function scriptNamed(name: ScriptName): Script {
  let script = scripts.get(name);
  if (!script) {
    const source = ['prelude', name]
      .map((file) => readFileSync(new URL(`./lua/${file}.lua`, import.meta.url), 'utf8'))
      .join('\n');
    script = { source, sha: createHash('sha1').update(source).digest('hex') };
    scripts.set(name, script);
  }
  return script;
}
