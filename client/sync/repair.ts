/** Which repair each refusal calls for. */
import { type ErrorKind, TidemarkError } from '../../protocol/errors.ts';
import { pickUpChanges } from '../migrate/outside.ts';
import { followReseed } from '../reconcile/follow-reseed.ts';
import { reconcile } from '../reconcile/reconcile.ts';
import type { Engine } from '../replica/engine.ts';
import { isUnrecorded, readState, schemaAilment } from '../replica/state.ts';
import type { Link } from './link.ts';

export const REPAIRABLE: ErrorKind[] = ['store-behind', 'below-horizon', 'schema-changed', 'relay-rolled-back'];

/** A schema change that the engine has yet to deal with. It shows without asking the relay. */
export function findAilment({ db, replica }: Engine): TidemarkError | undefined {
  const state = readState(db);
  const changes = replica.schemaChanges;
  if (state.migrating || (changes.length === 0 && state.schema === 'behind')) return undefined;
  return changes.length > 0
    ? new TidemarkError('schema-changed', `The schema has changed: ${changes.join('; ')}.`)
    : schemaAilment(state);
}

/** Throws if the cause stays. */
export async function repair(engine: Engine, cause: TidemarkError, link: Link): Promise<void> {
  const options = { signal: link.signal, onProgress: link.onProgress };
  const member = await link.member.fresh(options).catch((error) => {
    throw cause.kind === 'relay-rolled-back' && error?.kind === 'membership' ? cause : error;
  });
  if (member.generation !== link.member.generation) return followReseed(engine, member, options);
  if (cause.kind === 'relay-rolled-back') throw cause;
  if (engine.replica.schemaChanges.length > 0 || isUnrecorded(readState(engine.db)))
    return pickUpChanges(engine, options);
  // Only a copy needs to see the segments since its cursor, for what its twin has sent.
  return reconcile(engine, { ...options, member, quick: cause.kind === 'schema-changed' });
}
