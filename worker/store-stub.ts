// Reaches a store's object from its id alone.
import type { Outcome, StoreObject } from '../durable-objects/store-object.ts';
import { jurisdictionOf } from '../protocol/ids.ts';
import { fromRefusal } from '../protocol/refusal.ts';
import type { Env } from './env.ts';

/** A stub that has thrown is spent, so each call takes a new one. */
export function storeStub(env: Env, store: string): DurableObjectStub<StoreObject> {
  const jurisdiction = env.LOCAL ? undefined : jurisdictionOf(store);
  return (jurisdiction ? env.STORES.jurisdiction(jurisdiction) : env.STORES).getByName(store);
}

type ValueOf<Call> = Extract<Awaited<Call>, { value: unknown }>['value'];

/** The value of a call to the object; its refusal is thrown. */
export async function unwrap<Call extends Promise<Outcome<unknown>>>(call: Call): Promise<ValueOf<Call>> {
  const outcome: Outcome<unknown> = await call;
  if ('refusal' in outcome) throw fromRefusal(outcome.refusal);
  return outcome.value;
}
