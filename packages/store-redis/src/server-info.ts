// What a server's INFO says of its fitness. Hosted Redis often hides CONFIG, but not INFO.

import { ConfigurationError } from '#core';

export type ServerInfo = Map<string, string>;

export function parseInfo(text: string): ServerInfo {
  const fields = text.matchAll(/^(\w+):(.*?)\r?$/gm);
  return new Map([...fields].map(([, name = '', value = '']) => [name, value]));
}

/** A replica that is still copying the data set can confirm nothing, and is not counted. */
export function onlineReplicas(info: ServerInfo): number {
  const isOnline = ([name, value]: [string, string]): boolean =>
    /^slave\d+$/.test(name) && value.includes('state=online');
  return [...info].filter(isOnline).length;
}

export function memoryShare(info: ServerInfo): number {
  const limit = Number(info.get('maxmemory') ?? 0);
  const counted =
    Number(info.get('used_memory')) - Number(info.get('mem_not_counted_for_evict') ?? 0);
  return limit > 0 ? counted / limit : 0;
}

export function checkMode(info: ServerInfo, label: string, expectsCluster: boolean): void {
  const isCluster = info.get('cluster_enabled') === '1';
  let problem: string | undefined;
  if (info.has('sentinel_masters')) {
    problem = 'is a sentinel. Give the store as { sentinels, name }';
  } else if (isCluster && !expectsCluster) {
    problem = 'is a node of a Redis Cluster. Give the store as { nodes }';
  } else if (!isCluster && expectsCluster) {
    problem = 'is not a node of a Redis Cluster. Give the store as a redis:// URL';
  } else if (!isCluster && info.get('role') === 'slave') {
    problem = "is a replica. Give the primary's address";
  }
  if (problem) throw new ConfigurationError(`${label} ${problem}.`);
}

export function checkDurability(info: ServerInfo, label: string, allowVolatile: boolean): void {
  // No key of ours expires, so the volatile-* policies never choose one.
  const policy = info.get('maxmemory_policy');
  if (policy?.startsWith('allkeys')) {
    throw new ConfigurationError(
      `${label} may evict grains' state, since its maxmemory-policy is ${policy}. ` +
        'Set "maxmemory-policy noeviction".',
    );
  }
  if (info.get('aof_enabled') !== '1' && !allowVolatile) {
    throw new ConfigurationError(
      `${label} has no append-only file, so a restart would lose acknowledged writes. ` +
        'Set "appendonly yes", or accept that loss with allowVolatileStore: true ' +
        '(--allow-volatile-store).',
    );
  }
}
