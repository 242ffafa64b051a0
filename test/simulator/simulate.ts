import { inspect, isDeepStrictEqual } from 'node:util';
import * as fc from 'fast-check';
import { comeToRest, play, scripts } from './events.ts';
import { checkRest } from './invariants.ts';
import { Constraints } from './model.ts';
import { schemas, sqlOf } from './schema.ts';
import { World } from './world.ts';

/** This many seeds in a row share a schema and its enrolled files. */
const SEEDS_PER_SCHEMA = 25;

const plain = (value) => inspect(value, { depth: null, breakLength: 160 });

async function runScript(world, constraints, seed, script) {
  try {
    await world.start(seed);
    for (const event of script) await play(world, event);
    await comeToRest(world);
    checkRest(world, constraints);
  } finally {
    await world.stop();
  }
}

export function describeFailure(world, seed, error, flags = '') {
  const { schema, firstRows, trace } = world;
  return [
    `Seed ${seed} fails: ${error.message.split('\n')[0]}`,
    `Replay it with: npm run simulate -- ${flags}--from ${seed} --seeds 1 --shrink`,
    sqlOf(schema, { triggers: true }),
    plain({ ...schema.settings, recursive: schema.recursive }),
    ...Object.entries(firstRows).flatMap(([name, rows]) => rows.map((row) => `${name} ${plain({ ...row })}`)),
    ...trace,
    error.code === 'ERR_ASSERTION' ? difference(error) : error.stack,
  ].join('\n');
}

function difference({ actual, expected }) {
  if (!Array.isArray(actual)) return plain({ actual, expected });
  const without = (some, others) => some.filter((item) => !others.some((other) => isDeepStrictEqual(item, other)));
  return plain({ extra: without(actual, expected), missing: without(expected, actual) });
}

/**
 * Runs `seeds` seeds, and yields for each its trace, what it reached, and a `failure` if it failed. With `shrink`, a
 * failure shows the shortest script that fast-check finds.
 */
export async function* simulate({ from, seeds, shrink = false }) {
  for (let seed = from; seed < from + seeds; ) {
    const block = Math.floor(seed / SEEDS_PER_SCHEMA);
    const [schema] = await fc.sample(fc.noBias(schemas), { seed: block, numRuns: 1 });
    const world = new World(schema);
    const constraints = new Constraints(schema);
    try {
      await world.enrol(block);
      for (; seed < Math.min(from + seeds, (block + 1) * SEEDS_PER_SCHEMA); seed++) {
        let failure = '';
        const property = fc.property(fc.noBias(scripts), (script) =>
          runScript(world, constraints, seed, script).catch((error) => {
            failure = describeFailure(world, seed, error);
            throw error;
          }),
        );
        await fc.assert(property, { seed, numRuns: 1, endOnFailure: !shrink }).catch((error) => {
          if (!failure) throw error;
        });
        const head = world.relay.entries().at(-1).hash;
        yield { seed, failure, head, trace: world.trace, reached: world.reached };
      }
    } finally {
      await world.stop();
      world.remove();
    }
  }
}
