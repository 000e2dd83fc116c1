// Reads CLUSTER NODES, which unlike CLUSTER SLOTS also names the primaries that have no slot yet.

import type { HostAndPort } from './target.js';

export interface ClusterNode {
  id: string;
  address: HostAndPort;
  isSelf: boolean;
  isLivePrimary: boolean;
  owns(slot: number): boolean;
}

export function parseNodes(text: string): ClusterNode[] {
  return text
    .trim()
    .split('\n')
    .map((line): ClusterNode => {
      const [id = '', endpoint = '', flagList = '', ...rest] = line.trim().split(' ');
      const [, ip = '', port, hostname] = /^(.*):(\d+)@\d+(?:,([^,]*))?/.exec(endpoint) ?? [];
      const flags = flagList.split(',');
      const ranges = rest.slice(5).map((range) => range.split('-').map(Number));
      return {
        id,
        address: { host: hostname || ip, port: Number(port) },
        isSelf: flags.includes('myself'),
        isLivePrimary:
          flags.includes('master') && !flags.includes('fail') && !flags.includes('noaddr'),
        owns: (slot: number): boolean =>
          ranges.some(([first = Number.NaN, last = first]) => first <= slot && slot <= last),
      };
    });
}
