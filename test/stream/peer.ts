// The least that stands in for a replica's engine: a cursor, chain heads and an outbox, in memory.
import { randomBytes } from 'node:crypto';
import { mkdtempSync, rmSync, writeFileSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { afterAll, beforeAll } from 'vitest';
import {
  type ChainHead,
  type CreateStoreOptions,
  createStore,
  type Fetch,
  type JoinStoreOptions,
  joinStore,
  type Member,
  type PackFields,
  type Position,
  type Transport,
} from '../../client/stream/index.ts';
import { type LocalRelay, startRelay } from '../../client/testing.ts';
import type { Cursor } from '../../protocol/cursor.ts';
import type { Page } from '../../protocol/frames.ts';
import { ZERO_HASH } from '../../protocol/ids.ts';

export class Peer {
  readonly replica = randomBytes(8).toString('hex');
  readonly member: Member;
  /** The plaintexts of the other replicas' segments, in the stream's order. */
  readonly received: Buffer[] = [];
  readonly #heads = new Map<string, ChainHead>();
  readonly #packed = new Set<string>();
  #last = { replicaSeq: 0, hash: ZERO_HASH };
  cursor: Cursor;
  transport: Transport;

  constructor(member: Member, cursor: Cursor) {
    this.member = member;
    this.cursor = cursor;
    this.transport = member.http(this.replica);
  }

  get texts(): string[] {
    return this.received.map(String);
  }

  get position(): Position {
    return { cursor: this.cursor, head: (id) => this.#heads.get(id), isEcho: (hash) => this.#packed.has(hash) };
  }

  /** The header of this replica's next segment. */
  nextFields(): PackFields {
    const { replica, cursor } = this;
    const replicaSeq = this.#last.replicaSeq + 1;
    const range = { firstLocalSeq: replicaSeq, lastLocalSeq: replicaSeq };
    return { replica, replicaSeq, prevHash: this.#last.hash, ...range, basis: cursor.seq, cursor, maxClockMs: 1 };
  }

  pack(body: string | Uint8Array): Uint8Array {
    const fields = this.nextFields();
    const { bytes, hash } = this.member.pack(fields, Buffer.from(body));
    this.#last = { replicaSeq: fields.replicaSeq, hash };
    this.#packed.add(hash);
    return bytes;
  }

  async push(...bodies: (string | Uint8Array)[]): Promise<void> {
    const { refusal } = await this.transport.append(bodies.map((body) => this.pack(body)));
    if (refusal) throw refusal;
  }

  /** Keeps what passes, and throws the refusal. */
  async take(page: Page): Promise<void> {
    const { entries, refusal, more } = await this.member.verify(page, this.position);
    for (const entry of entries) {
      this.cursor = entry.cursor;
      if (entry.type !== 'segment') continue;
      this.#heads.set(entry.header.replica, { ...entry.header, hash: entry.hash });
      if (entry.plaintext) this.received.push(Buffer.from(entry.plaintext));
    }
    if (refusal) throw refusal;
    if (more) await this.take(page);
  }

  async pull(): Promise<void> {
    for await (const page of this.transport.read(this.cursor)) await this.take(page);
  }

  /** All that the relay has after the cursor, which must fit one page. */
  async peek(): Promise<Page> {
    const [page] = await Array.fromAsync(this.transport.read(this.cursor));
    return page;
  }
}

/** A folder for the test file's lifetime. The function gives a new path in it. */
export function useScratch(): () => string {
  const folder = mkdtempSync(join(tmpdir(), 'tidemark-test-'));
  let count = 0;
  afterAll(() => rmSync(folder, { recursive: true, force: true }));
  return () => join(folder, `${++count}`);
}

/** Ways to make stores and devices on a relay. */
export function storesOn(relay: () => { url: string; apiKey: string; fetch?: Fetch }, path: () => string) {
  const createOptions = () => ({
    relay: relay().url,
    apiKey: relay().apiKey,
    fetch: relay().fetch,
    keys: path(),
    path: path(),
  });

  async function found(options: Partial<CreateStoreOptions> = {}): Promise<Peer & { recoveryCode: string }> {
    const { member, cursor, recoveryCode, settle } = await createStore({ ...createOptions(), ...options });
    settle();
    const file = path();
    writeFileSync(file, 'the first checkpoint');
    await member.putCheckpoint(file, cursor);
    return Object.assign(new Peer(member, cursor), { recoveryCode });
  }

  async function enter(by: Peer | string, options: Partial<JoinStoreOptions> = {}): Promise<Peer> {
    const code = typeof by === 'string' ? by : await by.member.invite();
    const { member, settle } = await joinStore({ code, fetch: relay().fetch, keys: path(), path: path(), ...options });
    const cursor = await member.getCheckpoint(path());
    await settle();
    return new Peer(member, cursor);
  }

  return { createOptions, found, enter };
}

/** A real relay for the test file's lifetime, and ways to make stores on it. */
export function useRelay() {
  const path = useScratch();
  let relay: LocalRelay;
  beforeAll(async () => {
    relay = await startRelay();
  });
  afterAll(() => relay.close());
  return { relay: () => relay, path, ...storesOn(() => relay, path) };
}

/** Matches a TidemarkError of this kind. */
export const kind = (name: string) => ({ name: 'TidemarkError', kind: name });
