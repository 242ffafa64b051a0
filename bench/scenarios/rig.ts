import { startRelay } from 'tidemark/testing';
import { type Actor, type ActorOptions, startActor } from '../harness/actor.ts';
import { requireSame } from '../harness/digest.ts';
import { Scratch } from '../harness/folder.ts';
import type { Server } from '../harness/workerd.ts';
import type * as Module from './client/replica.ts';
import { SHAPES, type Shape, type ShapeName } from './client/shapes.ts';

export type Replica = Actor<typeof Module>;

/** A first replica's data. */
export interface Seed {
  shape: ShapeName;
  /** How many rows to write first, for a shape that changes existing ones. */
  rows?: number;
  copyOf?: string;
}

const REPLICA = new URL('client/replica.ts', import.meta.url);

/** A benchmark measures what a store can do, not the limit that a deployment sets on one device. */
export const RELAY_VARS = { DEVICE_REQUESTS_PER_SECOND: 1_000_000 };

/** The relay, files and processes of one run of a scenario. */
export class Rig implements AsyncDisposable {
  readonly way: Module.Way;
  readonly #name: string;
  readonly #options: ActorOptions;
  readonly #held = new AsyncDisposableStack();
  readonly #scratch = this.#held.use(new Scratch());
  #relay: Server | undefined;
  #files = 0;

  constructor(name: string, way: Module.Way, options: ActorOptions) {
    this.#name = name;
    this.way = way;
    this.#options = { ...options, compiled: this.#scratch.folder('compiled') };
  }

  /** Loads the actor's code once and runs none of it, so that compiling TypeScript does not count as a client's memory. */
  async compile(): Promise<void> {
    await using actor = startActor<typeof Module>(REPLICA, 'compiling', { ...this.#options, profile: undefined });
    await actor.loaded();
  }

  /** Starts a relay for the stores that are made from now on. */
  async serve<S extends Server>(start: (data: string) => Promise<S>): Promise<S> {
    const relay = this.#held.use(await start(this.#scratch.folder('relay')));
    this.#relay = relay;
    return relay;
  }

  /** A database in a process of its own, not yet synced. */
  async file(role: string, seed?: Seed, way = this.way): Promise<Replica> {
    const name = `${this.#name} ${this.way} ${++this.#files} ${role}`.replace(/\W+/g, '-');
    const replica = this.#held.use(startActor<typeof Module>(REPLICA, name, this.#options));
    await replica.open(this.#scratch.folder(name), way, seed?.copyOf);
    if (!seed) return replica;
    const { schema, over }: Shape = SHAPES[seed.shape];
    await replica.exec(schema);
    if (over) await replica.write({ shape: over as ShapeName, count: seed.rows ?? 0, perTransaction: 10_000 });
    return replica;
  }

  /** Makes a store of the file, and returns how long that takes. */
  async create(replica: Replica): Promise<number> {
    const { url, apiKey } = this.#relay ?? (await this.serve((data) => startRelay({ data, vars: RELAY_VARS })));
    return replica.create(url, apiKey as string);
  }

  /** The replicas of a new store, one for each role. The first has the seed, and the others join. */
  async store(seed: Seed, ...[firstRole, ...roles]: string[]): Promise<Replica[]> {
    const replicas = [await this.file(firstRole, seed)];
    await this.create(replicas[0]);
    for (const role of roles) {
      const replica = await this.file(role);
      await replica.join(await replicas[0].invite());
      replicas.push(replica);
    }
    return replicas;
  }

  [Symbol.asyncDispose](): Promise<void> {
    return this.#held.disposeAsync();
  }
}

export async function requireConverged(replicas: Replica[]): Promise<void> {
  const [first, ...others] = await Promise.all(replicas.map((replica) => replica.contents()));
  for (const other of others) requireSame('A replica', other, first);
}
