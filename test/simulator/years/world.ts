import { World } from '../world.ts';
import { LastingDevice } from './device.ts';
import { checkStep } from './invariants.ts';

export const RETENTION_MS = 30 * 86_400_000;
const MAX_DEVICES = 5;

/** A world for one run: its keys and files change too much to be used again. */
export class LastingWorld extends World {
  /** The number of migrations that the application has released. */
  version = 0;
  /** True from the relay's loss until the reseed. */
  isBroken = false;
  isWiped = false;
  losses = 0;
  relayBackup;
  hasRebuilt = false;
  /** For each time that a file has dropped the table `memo`, the rows that it had there. */
  dropped = [];

  constructor(schema) {
    super(schema);
    this.relay.policy.retentionMs = RETENTION_MS;
  }

  get owner() {
    return this.devices[0];
  }

  makeDevice(index) {
    return new LastingDevice(this, index);
  }

  /** Undefined if there are enough. */
  addDevice() {
    if (this.devices.length === MAX_DEVICES) return undefined;
    this.devices.push(this.makeDevice(this.devices.length));
    return this.devices.at(-1);
  }

  get horizon() {
    return this.isWiped ? 0 : (this.relay.entries().findLast(({ type }) => type === 'horizon')?.seq ?? 0);
  }

  check(device) {
    checkStep(this, device);
    this.noteExpiry();
  }

  /** The losers of races go at the horizon. The owner sets it, and holds them until its next pull. */
  noteExpiry() {
    const { horizon } = this;
    const conflicts = horizon > 0 ? this.owner.store.conflicts() : [];
    this.journal.expired(conflicts.filter(({ kind, seq }) => kind === 'same-column' && seq <= horizon));
  }
}
