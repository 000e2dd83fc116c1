// In a rolling deploy, finds the silo that has the method or the version that this one lacks.

import { IncompatibleError } from '#core';
import { byHash, hostsFor } from '../directory/placement.js';
import type { HostedType } from '../membership/view.js';
import type { Activation } from './activation.js';

export function findHostOf(activation: Activation, method: string): string | undefined {
  const { version } = activation.type.declaration;
  return findHost(
    activation,
    (type) => type.version >= version && type.methods.some(([name]) => name === method),
  );
}

/** Throws if the record is newer than the class, having named a successor if there is one. */
export function checkVersion(activation: Activation, stored: number): void {
  const { cell, type } = activation;
  const { version } = type.declaration;
  if (stored <= version) return;
  const successorId = findHost(activation, (hosted) => hosted.version >= stored);
  cell.stop('migration', successorId);
  throw new IncompatibleError(
    `${cell.label} is stored at version ${stored}, and no running silo has a class newer ` +
      `than version ${version}. Start one that has.`,
  );
}

function findHost({ cell }: Activation, test: (type: HostedType) => boolean): string | undefined {
  const { view, siloId } = cell.host;
  const able = hostsFor(view, cell.type.name).filter((member) => {
    const type = member.hostedType(cell.type.name);
    return member.id !== siloId && type !== undefined && test(type);
  });
  return byHash(able, cell.key)?.id;
}
