// What happens to the stream: it is compacted, lost, or blocked by a segment.
import assert from 'node:assert/strict';
import { ID_BYTES } from '../../../protocol/ids.ts';
import { Author } from '../../support/author.ts';

import { syncWell } from './sync.ts';
import { RETENTION_MS } from './world.ts';

async function checkpoint(world, device) {
  if (world.isBroken || !(await syncWell(world, device))) return;
  world.log(device, `checkpoint at ${(await device.store.checkpoint()).seq}`);
  world.count('checkpoint');
}

async function compact(world, device) {
  const { owner, horizon } = world;
  await checkpoint(world, device);
  world.nowMs += RETENTION_MS + 1000;
  world.log(owner, 'the retention passes');
  if ((await syncWell(world, owner)) && world.horizon > horizon) world.count('horizon');
}

async function breakRelay(world, how, act) {
  const { owner } = world;
  if (world.isBroken) return;

  await act();
  world.log(owner, how);
  world.count(how);
  world.isBroken = true;
  world.losses++;
}

function putBack(world) {
  return breakRelay(world, 'relay put back', () => world.relay.restore(world.relayBackup));
}

function wipe(world) {
  return breakRelay(world, 'relay wiped', () => {
    world.relay.restore();
    world.isWiped = true;
  });
}

/** The body names another replica than the header does. */
function block(world) {
  const { owner, random } = world;
  return breakRelay(world, 'segment that everyone refuses', async () => {
    await syncWell(world, owner);
    const author = await Author.beside(owner);
    Object.assign(author, { replica: random(ID_BYTES).toString('hex'), now: () => world.nowMs });
    const transaction = { ...author.insert(1, 'bulk', ['forged', null]), trail: random(6) };
    await author.send([transaction], { replica: owner.state().replica });
  });
}

export async function reseed(world) {
  const { owner, relay } = world;
  if (!world.isBroken) return;
  await syncWell(world, owner);
  // Reseeds are told apart by their times, which the relay gives in whole seconds.
  world.nowMs += 2000;
  world.log(owner, 'reseed');
  world.count('reseed');
  world.journal.keepOnly(world.devices);
  await owner.store.reseed({ apiKey: relay.apiKey });
  Object.assign(world, { isBroken: false, isWiped: false, relayBackup: relay.backup() });
  assert(await syncWell(world, owner), 'the owner cannot sync after its reseed');
}

export const COMPACTION = { checkpoint: { weight: 1, run: checkpoint }, compact: { weight: 5, run: compact } };
export const LOSSES = {
  backUpRelay: {
    weight: 2,
    run: (world) => world.isBroken || Object.assign(world, { relayBackup: world.relay.backup() }),
  },
  putBack: { weight: 2, run: putBack },
  wipe: { weight: 1, run: wipe },
  block: { weight: 1, run: block },
  reseed: { weight: 10, run: reseed },
};
