// The second kind of run. No exact model follows these events, so it is held to the invariants alone.
import * as fc from 'fast-check';
import { Dice } from '../dice.ts';
import { eventOf } from '../events.ts';
import { describeFailure } from '../simulate.ts';
import { comeToRest, eventsOf, playYears } from './events.ts';
import { checkRest } from './invariants.ts';
import { lastingSchemas, withMigrations } from './schema.ts';
import { LastingWorld } from './world.ts';

async function runScript(world, seed, script, events) {
  try {
    await world.enrol(seed);
    await world.start(seed);
    world.relayBackup = world.relay.backup();
    for (const event of script) await playYears(world, event, events);
    await comeToRest(world);
    await checkRest(world);
  } finally {
    await world.stop();
    world.remove();
  }
}

/** As `simulate`. */
export async function* simulateYears({ from, seeds, shrink = false, always = [] }) {
  for (let seed = from; seed < from + seeds; seed++) {
    const dice = new Dice(seed);
    const [first] = await fc.sample(fc.noBias(lastingSchemas), { seed, numRuns: 1 });
    const [schema, events] = [withMigrations({ ...first, keepsJournal: seed % 3 > 0 }, dice), eventsOf(dice, always)];
    const scripts = fc.array(eventOf(events), { maxLength: 60, size: 'max' });
    let [world, failure] = [undefined, ''];
    const property = fc.property(fc.noBias(scripts), (script) => {
      world = new LastingWorld(schema);
      return runScript(world, seed, script, events).catch((error) => {
        failure = describeFailure(world, seed, error, `--years ${always.map((name) => `--with ${name} `).join('')}`);
        throw error;
      });
    });
    await fc.assert(property, { seed, numRuns: 1, endOnFailure: !shrink }).catch((error) => {
      if (!failure) throw error;
    });
    yield { seed, failure, trace: world.trace, reached: world.reached };
  }
}
