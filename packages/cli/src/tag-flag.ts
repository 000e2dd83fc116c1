// `--tag`, the one flag that may be given several times.

import type { Tags } from '#windrow';
import { flag } from './flags.js';
import * as parse from './parse.js';

export interface TagFlags {
  tag?: string[];
}

export function tagFlag(description: string): ReturnType<typeof flag> {
  const option = flag('--tag <name=value>', `${description}; may be repeated`);
  return option.argParser((text, earlier: string[] = []) => [...earlier, text]);
}

export function tagsOf({ tag }: TagFlags): Tags | undefined {
  return tag && parse.tags(tag, '--tag');
}
