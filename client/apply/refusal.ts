import { TidemarkError } from '../../protocol/errors.ts';
import type { Schema } from '../schema/schema.ts';
import type { Table } from '../schema/table.ts';
import { resultCode } from '../sqlite/failure.ts';
import { GUARD_MESSAGE } from './trigger-control.ts';

/** A transaction cannot stand. It is a verdict that every replica reaches, not a failure of this one. */
export class Refusal {
  readonly constraint: 'unique' | 'check' | 'other';
  /** In plain words. */
  readonly reason: string;

  constructor(reason: string, constraint: Refusal['constraint'] = 'other') {
    this.reason = reason;
    this.constraint = constraint;
  }
}

/** What SQLite's own functions throw for a value. Two edits can combine into such a value, alike on every replica. */
const VALUE_ERROR = /^(malformed JSON|bad JSON path|JSON path error|JSON cannot hold|integer overflow)/;

/** The verdict in an error from a write to `table`. An error that another replica might not get is thrown on. */
export function refusalFrom(error: unknown, table: Table, schema: Schema, judging: boolean): Refusal {
  const code = resultCode(error);
  const { message } = error as Error;
  if (code === 'ERROR' && judging && VALUE_ERROR.test(message)) {
    return new Refusal(`A row of ${table.name} would make one of its expressions fail: ${message}.`);
  }
  if (code !== 'CONSTRAINT' && code !== 'MISMATCH') throw error;
  if (message.startsWith(GUARD_MESSAGE)) return new Refusal(`The trigger ${message.slice(GUARD_MESSAGE.length)}.`);

  const [, constraint, subject = message] = /^(UNIQUE|CHECK|NOT NULL) constraint failed: (.*)/s.exec(message) ?? [];
  const ownConstraint =
    subject.replace(/^cannot store \w+ value in \w+ column /, '').startsWith(`${table.name}.`) ||
    (constraint === 'CHECK' && table.sql.includes(subject)) ||
    table.uniques.some(({ name }) => subject === `index '${name}'`);
  if (!ownConstraint && schema.triggers.some((trigger) => trigger.on === table && trigger.keeps)) {
    throw new TidemarkError(
      'database',
      `A trigger on ${table.name} failed in a table that does not sync: ${message}.`,
      {
        hint: 'Mend that table or the trigger, then sync again.',
        cause: error,
      },
    );
  }
  if (constraint === 'UNIQUE') return new Refusal(`Another row already has the same value for ${subject}.`, 'unique');
  if (constraint === 'CHECK') return new Refusal(`A row of ${table.name} would break the check ${subject}.`, 'check');
  return new Refusal(constraint ? `${subject} would be NULL.` : `${table.name} cannot hold the value: ${message}.`);
}
