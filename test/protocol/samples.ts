// One fixed value of every format.
import { advance, START } from '../../protocol/cursor.ts';
import { type EntryFields, lapseEntry, signEntry } from '../../protocol/entry.ts';
import type { DownFrame, UpFrame } from '../../protocol/frames.ts';
import { signManifest } from '../../protocol/manifest.ts';
import { signerFromSeed } from '../../protocol/signing.ts';

export const store = `00${'5a'.repeat(15)}`;
export const signer = signerFromSeed(new Uint8Array(32).fill(7));

const nowMs = 1_800_000_000_000;
const [replica, other, hash] = ['11'.repeat(8), '22'.repeat(8), '33'.repeat(32)];
const cursor = advance(START, hash);
const bytes = Uint8Array.of(0xb0, 0xb1, 0xb2);
const chunks = [{ hash, length: 4_000_000 }];
const by = { signer: signer.id, epoch: 1, atMs: nowMs };
const keys = { signingKey: signer.publicKey, agreementKey: '44'.repeat(32), grant: bytes, label: Uint8Array.of(0xc0) };
const segment = {
  type: 'segment',
  replica,
  device: signer.id,
  replicaSeq: 2,
  prevHash: hash,
  firstLocalSeq: 127,
  lastLocalSeq: 128,
  basis: 0,
  cursor,
  epoch: 3,
  maxClockMs: nowMs,
  plainLength: Number.MAX_SAFE_INTEGER,
} as const;

const fields: EntryFields[] = [
  { ...segment, body: { type: 'inline', bytes } },
  { ...segment, body: { type: 'chunks', chunks } },
  { type: 'genesis', ...by, ...keys },
  { type: 'invite', ...by, ...keys, role: 'owner', reusable: true, recovery: false, expiresAtMs: nowMs + 1 },
  { type: 'join', ...by, ...keys, ephemeral: true },
  { type: 'revoke', ...by, device: other, link: bytes, grants: [{ to: signer.id, grant: bytes }] },
  { type: 'retire', ...by, replica },
  { type: 'horizon', ...by, seq: 300 },
  { type: 'reseed', ...by, cursor },
];
export const entries = [...fields.map((entry) => signEntry(store, entry, signer)), lapseEntry(store, other)];

export const manifest = signManifest(
  store,
  { device: signer.id, cursor, epoch: 2, plainLength: 9, digest: hash, chunks },
  signer,
);

export const upFrames: UpFrame[] = [
  { type: 'subscribe', cursor, replica },
  { type: 'append', id: 5, ifHead: 9, entries: [bytes, bytes] },
  { type: 'credit', bytes: 2 ** 21 },
  { type: 'time' },
];

const refusal = { kind: 'quota', message: 'Full.', retryAfterMs: 60_000 };
export const downFrames: DownFrame[] = [
  { type: 'page', nowMs, after: 0, end: cursor, head: 4, checkpointSeq: 2, ripeSeq: 1, entries: [bytes] },
  { type: 'appended', nowMs, id: 5, head: 10, results: [{ seq: 9, duplicate: true }], refusal },
  { type: 'members', nowMs, more: false, entries: [{ seq: 1, bytes }] },
  { type: 'refused', nowMs, refusal },
  { type: 'time', nowMs },
];
