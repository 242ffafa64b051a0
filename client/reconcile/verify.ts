import { TidemarkError } from '../../protocol/errors.ts';
import { changes, type Effect } from '../capture/net.ts';
import { type Values, valuesOf } from '../conflicts/list.ts';
import type { Engine } from '../replica/engine.ts';
import { isLoose } from '../schema/table.ts';
import type { Row } from '../sqlite/value.ts';
import type { CallOptions } from '../sync/link.ts';
import { addUnsent, withExpected } from './expected.ts';
import { asideOf, changeOf, Reissuer } from './reissuer.ts';
import { compare, takeRows } from './transplant.ts';

const MAX_LISTED = 1000;

export interface VerifyOptions extends CallOptions {
  /** Puts the stream's values back. What the file held instead becomes a conflict, so that a retry can keep it. */
  repair?: boolean;
}

export interface Difference {
  table: string;
  key: Values;
  /** The columns that differ, as the file has them and as it should; null where there is no such row. */
  found: Values | null;
  expected: Values | null;
}

export interface VerifyReport {
  /** The stream's state at this `seq`, with the unsent writes on top, is what the file was compared with. */
  seq: number;
  count: number;
  /** The first thousand. */
  differences: Difference[];
  repaired: boolean;
}

/** Compares the file with the stream's state, rebuilt from the last checkpoint that was itself verified. */
export function verify(engine: Engine, { repair = false, ...options }: VerifyOptions): Promise<VerifyReport> {
  return withExpected(engine, { ...options, from: 'oldest' }, (mirror, state, open) => {
    const session = open();
    if (state.schema !== 'current')
      throw new TidemarkError('schema-ahead', 'The file is on another schema than the store.');
    session.sealAll();
    addUnsent(engine, mirror);
    const report: VerifyReport = { seq: state.seq, count: 0, differences: [], repaired: false };
    const reissuer = new Reissuer(session);
    const note = (effect: Effect) => {
      const { table, before, after } = effect;
      if (report.count++ < MAX_LISTED) report.differences.push(differenceOf(effect));
      if (repair)
        reissuer.push(asideOf([changeOf(table, after, before)], 'The file was changed without this being captured.'));
    };
    if (repair) takeRows(session, mirror, { observe: note });
    else compare(session, mirror, (effects) => Iterator.from(effects).forEach(note));
    reissuer.flush();
    return { ...report, repaired: repair && report.count > 0 };
  });
}

function differenceOf(effect: Effect): Difference {
  const { table, before, after } = effect;
  const named = (before ?? after) as Row;
  const pick = (row: Row, wanted: (column: number) => boolean) =>
    valuesOf(
      table,
      row.map((value, i) => (wanted(i) ? value : undefined)),
    );
  const differing = (row: Row | null) => row && pick(row, (i) => changes(effect, i));
  return {
    table: table.name,
    key: pick(named, (i) => isLoose(table, named) || table.key.includes(i)),
    found: differing(before),
    expected: differing(after),
  };
}
