import type { EventEmitter } from 'node:events';
import { lastRenumberingId, listRenumberings, type Renumbering } from '../apply/renumberings.ts';
import { type Conflict, present } from '../conflicts/list.ts';
import type { Replica } from './replica.ts';
import { changedSince, readState } from './state.ts';
import { unsettledConflicts } from './status.ts';

export interface Announcements {
  /** A merge has written these tables. */
  change: [{ tables: string[] }];
  conflict: [Conflict];
  renumber: [Renumbering];
}

/** Emits events for what has happened to the file. It reads them from the file, so it also tells of other processes' merges. */
export class Announcer {
  readonly #replica: Replica;
  readonly #emitter: Pick<EventEmitter<Announcements>, 'emit' | 'listenerCount'>;
  #seen: { revision: number; seq: number; renumbering: number; membership: string };

  constructor(replica: Replica, emitter: Pick<EventEmitter<Announcements>, 'emit' | 'listenerCount'>) {
    this.#replica = replica;
    this.#emitter = emitter;
    this.#seen = this.#position();
  }

  announce(): void {
    const { db } = this.#replica;
    const seen = this.#seen;
    if (readState(db).revision === seen.revision) return;
    const { tables, renumberings, conflicts } = db.transaction('BEGIN', () => {
      this.#seen = this.#position();
      // A reseeded stream counts anew, and has all its older conflicts at 1.
      const afterSeq = this.#seen.membership === seen.membership ? seen.seq : 1;
      return {
        tables: changedSince(db, seen.revision),
        renumberings: this.#isHeard('renumber') ? listRenumberings(db, seen.renumbering) : [],
        conflicts: this.#isHeard('conflict') ? unsettledConflicts(db, afterSeq).map((row) => present(db, row)) : [],
      };
    });
    // A listener that throws must not look like a failure of the sync that it hears of.
    for (const renumbering of renumberings) queueMicrotask(() => this.#emitter.emit('renumber', renumbering));
    for (const conflict of conflicts) queueMicrotask(() => this.#emitter.emit('conflict', conflict));
    if (tables.length > 0) queueMicrotask(() => this.#emitter.emit('change', { tables }));
  }

  /** A large transaction can have as many of these as it has rows. */
  #isHeard(event: keyof Announcements): boolean {
    return this.#emitter.listenerCount(event) > 0;
  }

  #position() {
    const { revision, seq, membership } = readState(this.#replica.db);
    return { revision, seq, membership, renumbering: lastRenumberingId(this.#replica.db) };
  }
}
