// Writes segments by hand, under a test peer's own keys, to say what its engine never would.
import { randomBytes } from 'node:crypto';
import { readEnrolled, readMembers, readState } from '../../client/replica/state.ts';
import { readSchema } from '../../client/schema/schema.ts';
import { tick } from '../../client/seal/clock.ts';
import { encodeBody } from '../../client/seal/codec.ts';
import { Connection } from '../../client/sqlite/connection.ts';
import { openStore } from '../../client/stream/index.ts';
import { ID_BYTES, ZERO_HASH } from '../../protocol/ids.ts';

/** Another replica of the peer's device, which has seen what the peer had when it was made. */
export class Author {
  replica = randomBytes(ID_BYTES).toString('hex');
  now = () => Date.now();
  #replicaSeq = 0;
  #prevHash = ZERO_HASH;
  #declaredUpto = 0;

  static async beside(peer) {
    const db = new Connection(peer.db, peer.path);
    try {
      const enrolled = readEnrolled(db);
      const { seq, hash } = readState(db);
      return Object.assign(new Author(), {
        cursor: { seq, hash },
        layout: enrolled.definition.layout,
        schema: readSchema(db, enrolled.definition.settings, enrolled.definition.members),
        member: await openStore({ ...enrolled, ...peer.options, membership: readMembers(db) }),
      });
    } finally {
      db.close();
    }
  }

  change(localSeq, table, before, after, atMs = this.now()) {
    const change = { table: this.schema.byName.get(table), clock: tick(0, atMs), before, after };
    return { localSeq, tag: 0, trail: randomBytes(6), follows: [], settles: null, revives: [], changes: [change] };
  }

  insert(localSeq, table, row, atMs) {
    return this.change(localSeq, table, null, row, atMs);
  }

  /** The header is always one that the relay accepts, whatever the body holds. */
  async send(transactions, { replica = this.replica } = {}) {
    const firstLocalSeq = this.#declaredUpto + 1;
    this.#declaredUpto = Math.max(firstLocalSeq, ...transactions.map(({ localSeq }) => localSeq));
    const header = {
      replica: this.replica,
      replicaSeq: ++this.#replicaSeq,
      prevHash: this.#prevHash,
      cursor: this.cursor,
      basis: this.cursor.seq,
      firstLocalSeq,
      lastLocalSeq: this.#declaredUpto,
      maxClockMs: this.now() + 1000,
    };
    const { bytes, hash } = this.member.pack(header, encodeBody({ replica, layout: this.layout, transactions }));
    this.#prevHash = hash;
    const { refusal } = await this.member.http().append([bytes], {});
    if (refusal) throw refusal;
  }
}
