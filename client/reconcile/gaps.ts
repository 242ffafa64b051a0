/**
 * A file on an older schema passes over the tables and columns that it lacks, so its ledger claims writes that it does not
 * hold. When a reseeded stream takes that ledger over, it notes these gaps, and other files fill them write by write.
 */
import type { History } from '../apply/history.ts';
import type { Session } from '../replica/session.ts';
import { foldCase } from '../sqlite/value.ts';

/** A whole table if the column is ''. */
export type Gap = [layout: string, table: string, column: string];

/** The history never prunes a mark that starts with `h`. */
export const GAP_MARK = 'h!';

/** For where the file that reseeded was written without capture, so that the history lacks those writes. */
export const UNCAPTURED_MARK = 'x!';

export function markGaps(history: History, gaps: Gap[], seq: number, prefix = GAP_MARK): void {
  for (const gap of gaps) history.touch(prefix + JSON.stringify(gap), { seq, origin: 0, contested: false });
}

/** Tables and columns, by their names in one file. */
export class Places {
  readonly #names: Set<string>;

  constructor({ names }: Pick<Session, 'names'>, gaps: Gap[]) {
    const followed = gaps.map(([layout, table, column]) => names.follow(layout, table, [column]));
    this.#names = new Set(followed.map(({ table, columns }) => foldCase(`${table}\0${columns[0]}`)));
  }

  get isEmpty(): boolean {
    return this.#names.size === 0;
  }

  has(table: string, column = ''): boolean {
    return [column, ''].some((name) => this.#names.has(foldCase(`${table}\0${name}`)));
  }
}

export function gapsIn(session: Session, prefix = GAP_MARK): Places {
  const marks = session.db.all<{ mark: string }>('SELECT mark FROM _tidemark_history WHERE mark GLOB ?', [
    `${prefix}*`,
  ]);
  return new Places(
    session,
    marks.map(({ mark }) => JSON.parse(mark.slice(prefix.length))),
  );
}
