// What the engine uses of keys, transport and the verified stream. None of it knows SQLite.
export type { Random } from '../keys/cipher.ts';
export { backoffMs, isTransient, sleep } from '../transport/backoff.ts';
export type { Fetch } from '../transport/exchange.ts';
export type { Abortable, Appended, LiveTransport, Transport } from '../transport/transport.ts';
export type { DownloadOptions, TransferOptions } from './checkpoint.ts';
export type { DeviceInfo, InviteOptions, Revocation } from './devices.ts';
export type { CreateStoreOptions, JoinStoreOptions, MemberOptions } from './enrol.ts';
export { createStore, findHandover, joinStore, openStore } from './enrol.ts';
export type { Member } from './member.ts';
export type { MemberRecord } from './membership.ts';
export { giveTurn, pacer } from './pace.ts';
export type { ReseedOptions } from './reseed.ts';
export type { PackFields, SegmentHeader } from './segment.ts';
export type { ChainHead, Position, Verified, VerifiedEntry, VerifiedMember, VerifiedSegment } from './verify.ts';
