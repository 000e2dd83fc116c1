import { expect, test } from 'vitest';
import { ignore } from '#core';
import { realClock, realRandom } from '#runtime';
import { MemorySocket } from '../../testing/src/memory-network.js';
import { admit, greet } from '../src/transport/handshake.js';

/** The silo has heard of renewal 1 when it asks, and hears of another with each renewal after that. */
async function shakeHands(readLease) {
  const [near, far] = MemorySocket.pair(setImmediate, setImmediate);
  const environment = { systemClock: realClock, random: realRandom };
  const credentials = { siloId: 'a', secret: 'secret' };
  const adopt = () => ({ onFrame: ignore, onClose: ignore });
  let heardCount = 0;
  const renewLease = async () => {
    heardCount += 1;
    return (shown) => shown >= 1 && shown <= heardCount;
  };
  admit(environment, far, () => ({ ...credentials, renewLease }), adopt).catch(ignore);
  await greet(
    environment,
    near,
    { ...credentials, readLease: async () => readLease(heardCount) },
    adopt,
  );
}

test('a peer that always reads a renewal before the silo hears of it is let in', async () => {
  await expect(shakeHands((heardCount) => heardCount + 1)).resolves.toBeUndefined();
});

test('a peer whose store has none of the new renewals is not', async () => {
  await expect(shakeHands(() => 0)).rejects.toThrow(/on another store/);
});
