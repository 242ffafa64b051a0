/**
 * A mirror is the stream's state, rebuilt in a scratch file from nothing but what the relay holds: a checkpoint and the
 * segments after it. Every repair starts from one.
 */
import { join } from 'node:path';
import type { Cursor } from '../../protocol/cursor.ts';
import { cutCheckpoint } from '../checkpoint/cut.ts';
import { Restorer } from '../checkpoint/restore.ts';
import { withScratch } from '../checkpoint/scratch.ts';
import { Reshaper } from '../migrate/reshape.ts';
import type { Engine } from '../replica/engine.ts';
import { beginReplica } from '../replica/install.ts';
import { Replica } from '../replica/replica.ts';
import type { Session } from '../replica/session.ts';
import { enrolledOf, readState } from '../replica/state.ts';
import type { Definition } from '../schema/definition.ts';
import type { Connection } from '../sqlite/connection.ts';
import type { Member, VerifiedEntry } from '../stream/index.ts';
import { type CallOptions, type Link, transferOptions } from '../sync/link.ts';
import { Puller } from '../sync/pull.ts';

export interface MirrorOptions extends CallOptions {
  /** `oldest` trusts no checkpoint but a verified one. A number takes the newest, if that is not past this `seq`. */
  from: 'newest' | 'oldest' | number;
  member?: Member;
}

/** A scratch file that holds a replica. */
export class Mirror {
  readonly db: Connection;
  readonly replica: Replica;
  readonly member: Member;
  readonly folder: string;
  readonly link: Link;
  readonly reshaper: Reshaper;
  /** Where it began. */
  readonly startSeq: number;

  constructor(engine: Engine, db: Connection, member: Member, folder: string, { signal, onProgress }: CallOptions) {
    const { time, connect } = engine.environment;
    this.db = db;
    this.member = member;
    this.folder = folder;
    this.replica = new Replica(db, { ...engine.replicaOptions, packer: () => member });
    this.reshaper = new Reshaper(connect);
    this.startSeq = this.cursor.seq;
    const write = async <T>(work: (session: Session) => T) => this.replica.write(work);
    this.link = { replica: this.replica, member, time, transport: member.http(), write, signal, onProgress };
  }

  get cursor(): Cursor {
    const { seq, hash } = readState(this.db);
    return { seq, hash };
  }

  /** The store's definition, at the cursor. */
  get store(): Definition {
    return enrolledOf(this.db).store;
  }

  /** Applies the stream up to `uptoSeq`, or to its head. `observe` sees each entry first. */
  async follow(uptoSeq = Infinity, observe?: (entry: VerifiedEntry) => void): Promise<void> {
    if (this.cursor.seq < uptoSeq) await new Puller(this.link, { uptoSeq, observe, reshaper: this.reshaper }).pull();
  }

  /** Writes its state as a checkpoint file, and returns the path. */
  async cut(): Promise<string> {
    const path = join(this.folder, `checkpoint-${this.cursor.seq}`);
    if (!(await cutCheckpoint(this.db, this.replica.schema, path, this.link)))
      throw new Error('A mirror holds writes of its own.');
    return path;
  }

  async publish(): Promise<void> {
    await this.member.putCheckpoint(await this.cut(), this.cursor, transferOptions(this.link, 'upload'));
  }
}

/** Opens a scratch file with the application's `setup` and the replica's text encoding, so that the two can be attached. */
export function openMirrorFile({ environment }: Engine, path: string): Connection {
  const db = environment.connect(path);
  db.exec(
    `PRAGMA journal_mode = TRUNCATE; PRAGMA synchronous = OFF; PRAGMA encoding = '${environment.db.pragma('encoding')}'`,
  );
  return db;
}

/** Runs `work` with a mirror that stands at a checkpoint. */
export async function withMirror<T>(
  engine: Engine,
  options: MirrorOptions,
  work: (mirror: Mirror) => Promise<T>,
): Promise<T> {
  const { from, signal } = options;
  const member = options.member ?? (await engine.member.fresh({ signal }));
  return withScratch(engine.db.path, async (folder) => {
    const path = join(folder, 'download');
    const newest = from !== 'oldest' && (from === 'newest' || (await member.newestCheckpointSeq({ signal })) <= from);
    const seq = newest ? undefined : await member.oldestCheckpointSeq({ signal });
    const cursor = await member.getCheckpoint(path, { ...transferOptions(options, 'download'), seq });
    const db = openMirrorFile(engine, join(folder, 'mirror'));
    try {
      // A first table fixes the encoding.
      db.exec('CREATE TABLE _tidemark_first(x); DROP TABLE _tidemark_first');
      Restorer.into(db, path, (restorer) =>
        beginReplica(db, restorer.restore(), restorer.about, member, cursor, engine.replicaOptions.newId()),
      );
      return await work(new Mirror(engine, db, member, folder, options));
    } finally {
      db.close();
    }
  });
}
