import { type ErrorKind, TidemarkError } from '../../protocol/errors.ts';
import { isTransient } from '../stream/index.ts';
import type { Link } from './link.ts';
import type { Placed } from './own-pages.ts';
import type { Puller } from './pull.ts';
import { Pusher } from './push.ts';

export interface Refused {
  status: 'refused';
  kind: ErrorKind;
  message: string;
  hint: string;
  retryAfterMs?: number;
}

/** `skipped` means that there was nothing to send, or that the relay had just proved unreachable. */
export type StepReport = { status: 'done' | 'skipped'; kind?: ErrorKind } | Refused;

export interface SyncReport {
  push: StepReport & { segments: number };
  pull: StepReport & { transactions: number };
  /** Why a checkpoint could not be written or trusted. The writes themselves have synced. */
  upkeep?: Refused;
}

export function refused(error: unknown): Refused {
  if (!(error instanceof TidemarkError)) throw error;
  const { kind, message, hint, retryAfterMs } = error;
  return { status: 'refused', kind, message, hint, ...(retryAfterMs === undefined ? {} : { retryAfterMs }) };
}

export function errorOf({ kind, message, hint, retryAfterMs }: Refused): TidemarkError {
  return new TidemarkError(kind, message, { hint, retryAfterMs });
}

/** Pushes, then pulls. A refused push does not stop the pull. */
export async function runRound(link: Link, puller: Puller, pulls: boolean): Promise<SyncReport> {
  const placed: Placed[] = [];
  const pusher = new Pusher(link, placed);
  const attempt = (step: Promise<void>) =>
    step.then(
      (): StepReport => ({ status: 'done' }),
      (error) => {
        if (error?.kind === 'aborted') throw error;
        return refused(error);
      },
    );
  link.time.expire();
  const push: StepReport = pusher.hasWork ? await attempt(pusher.push()) : { status: 'skipped' };
  const unreachable = push.status === 'refused' && push.kind !== 'quota' && isTransient(errorOf(push));
  const pull: StepReport = unreachable
    ? { status: 'skipped', kind: push.kind }
    : push.kind === 'locked'
      ? push
      : pulls
        ? await attempt(puller.pull(placed))
        : { status: 'skipped' };
  return { push: { ...push, segments: pusher.sent }, pull: { ...pull, transactions: puller.received } };
}
