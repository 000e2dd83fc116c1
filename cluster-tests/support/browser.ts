// Starts the machine's own Chromium.

import { type Browser, chromium } from 'playwright-core';
import { findBrowser } from '../../scripts/system-programs.js';

export function launchBrowser(): Promise<Browser> {
  const executablePath = findBrowser();
  if (executablePath === undefined) throw new Error('The tests need a browser.');
  return chromium.launch({ executablePath, args: ['--disable-background-networking'] });
}
